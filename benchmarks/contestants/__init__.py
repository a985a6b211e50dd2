"""jaxrnn and its peers, each set up to solve a case as fast as it can.

A contestant is a module here with two functions:

- `version() -> str`. It, or importing the module, raises `ModuleNotFoundError` if the library is
  not installed.
- `entries(case, data) -> Iterator[Entry]`: the ways in which the library can solve the case, if
  any. The fastest one competes. Converting the data to the library's own layout is not timed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.cases import Arrays
from benchmarks.timing import Sampler

# Module name -> the name to print.
PEERS = {
    "flax": "Flax",
    "scan": "lax.scan",
    "torch": "PyTorch",
    "onnxruntime": "ONNX Runtime",
    "onednn": "oneDNN",
}
# Those that are made for serving, and the only ones that pass a carry on here.
SERVING_PEERS = ("onnxruntime", "onednn")


class Entry(NamedTuple):
    """`results` returns "y" and, in training, the gradients of "x" and of each weight by name.

    In serving, y is that of the second of two calls from a carry of zeros.

    They are converted back to the conventions of `cases.Data`.
    """

    variant: str
    sample: Sampler
    results: Callable[[], Arrays]


def swap_major(sequences: np.ndarray) -> np.ndarray:
    """Batch-major to time-major, and back."""
    return np.ascontiguousarray(np.swapaxes(sequences, 0, 1))


def reorder_gates(array: np.ndarray, source: str, target: str) -> np.ndarray:
    """jaxrnn has this too, but a peer's process loads neither jaxrnn nor JAX."""
    gates = dict(zip(source, np.split(array, len(source), axis=-1), strict=True))
    return np.concatenate([gates[name] for name in target], axis=-1)
