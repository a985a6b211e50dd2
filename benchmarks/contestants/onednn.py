"""oneDNN's RNN primitives, called and timed by the C++ program beside this file.

The library is looked for under `$ONEDNN_PREFIX`, or else `build/onednn`, where this puts it:

    micromamba create -y -p build/onednn -c conda-forge 'onednn=*=omp*'
"""

import os
import shlex
import subprocess
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Arrays, Case, Data
from benchmarks.contestants import Entry, reorder_gates, swap_major
from benchmarks.worker import ROOT

_PREFIX = ROOT / os.environ.get("ONEDNN_PREFIX", "build/onednn")
_SOURCE = Path(__file__).with_name("onednn_rnn.cpp")
_PROGRAM = ROOT / "build" / "onednn_rnn"


def version() -> str:
    """Builds the program, too: it takes seconds, and then it cannot be out of date."""
    if not (_PREFIX / "include" / "dnnl.hpp").exists():
        raise ModuleNotFoundError(f"no oneDNN under {_PREFIX}")
    _PROGRAM.parent.mkdir(exist_ok=True)
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    library = [f"-I{_PREFIX}/include", f"-L{_PREFIX}/lib", f"-Wl,-rpath,{_PREFIX}/lib", "-ldnnl"]
    subprocess.run([*compiler, "-std=c++17", "-O1", _SOURCE, "-o", _PROGRAM, *library], check=True)
    return subprocess.check_output([_PROGRAM, "--version"], text=True).strip()


class _Program:
    """The other end of the protocol that onednn_rnn.cpp describes."""

    def __init__(self, case: Case, data: Data) -> None:
        self._case, self._data = case, data
        command = [str(word) for word in (_PROGRAM, case.cell, case.mode, *case.shape[1:])]
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        # The program ends when its input does.
        weakref.finalize(self, self._process.communicate)
        arrays = [swap_major(data.x), swap_major(data.dy)]
        arrays += [self._swap_gates(name, array) for name, array in data.weights.items()]
        self._send(b"".join(array.tobytes() for array in arrays))

    def sample(self, seconds: float) -> list[float]:
        self._send(f"time {seconds}\n".encode())
        return [float(word) for word in self._process.stdout.readline().split()]

    def results(self) -> Arrays:
        self._send(b"results\n")
        found = {"y": self._receive_sequences(self._data.dy)}
        if self._case.training:
            found["x"] = self._receive_sequences(self._data.x)
            for name, weight in self._data.weights.items():
                found[name] = self._swap_gates(name, self._receive(weight.shape))
        return found

    def _swap_gates(self, name: str, array: np.ndarray) -> np.ndarray:
        """To oneDNN's gate order, and back."""
        if self._case.cell == "lstm" or name == "candidate_bias":
            return array
        return reorder_gates(array, "rzn", "zrn")

    def _send(self, message: bytes) -> None:
        self._process.stdin.write(message)
        self._process.stdin.flush()

    def _receive(self, shape: tuple[int, ...]) -> np.ndarray:
        array = np.empty(shape, np.float32)
        if self._process.stdout.readinto(array) != array.nbytes:
            raise ChildProcessError(f"{_PROGRAM.name} ended with status {self._process.wait()}")
        return array

    def _receive_sequences(self, like: np.ndarray) -> np.ndarray:
        return swap_major(self._receive(np.swapaxes(like, 0, 1).shape))


def entries(case: Case, data: Data) -> Iterator[Entry]:
    program = _Program(case, data)
    yield Entry("primitive", program.sample, program.results)
