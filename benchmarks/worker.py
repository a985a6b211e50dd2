"""A process that runs functions on request, and is frozen in between.

Thread pools spin while they wait for work, and would take cores from whoever is timed next.
Stopping the idle process rules that out and leaves each library its fastest, spinning, settings.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

ROOT = Path(__file__).parent.parent
T = TypeVar("T")


def core_count() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Worker:
    """Takes extra environment variables. Use it in a `with` block, which ends the process."""

    def __init__(self, **environment: str) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            # NumPy only prepares data here: it needs no spinning threads of its own.
            env={**os.environ, "JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1", **environment},
            # Signals to the group reach the programs that the worker starts, too.
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        self._process.communicate()

    def call(self, function: Callable[..., T], *args: object) -> T:
        """Returns `function(*args)`, run in the worker. The function must be importable."""
        with self.awake():
            self.start(function, *args)
            try:
                return pickle.load(self._process.stdout)
            except EOFError:
                status = self._process.wait()
                raise ChildProcessError(
                    f"a worker ended with status {status} in {function.__name__}{args}"
                ) from None

    def start(self, function: Callable[..., object], *args: object) -> None:
        """Hands over a function that never returns. It runs whenever the worker is `awake`."""
        pickle.dump((function, args), self._process.stdin)
        self._process.stdin.flush()

    @contextmanager
    def awake(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


def _serve() -> None:
    # Keep the pipe for replies, and send whatever libraries print to stderr.
    with open(0, "rb") as requests, open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        while requests.peek(1):
            function, args = pickle.load(requests)
            pickle.dump(function(*args), replies)
            replies.flush()


if __name__ == "__main__":
    _serve()
