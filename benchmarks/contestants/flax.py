"""Flax's `nn.RNN`, time-major, with each of the cells that Flax has for the case."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import flax
import flax.linen as nn
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from benchmarks.cases import Arrays, Case, Data
from benchmarks.contestants import Entry
from benchmarks.contestants.jitted import jitted_entry

CELL_CLASSES: dict[str, list[Any]] = {
    "lstm": [nn.OptimizedLSTMCell, nn.LSTMCell],
    "gru": [nn.GRUCell],
}

# Flax keeps a parameter per gate. These are the paths of each of our weights' parts, in order.
_PATHS = {
    "lstm": {
        "kernel": [f"i{gate}/kernel" for gate in "ifgo"],
        "recurrent_kernel": [f"h{gate}/kernel" for gate in "ifgo"],
        "bias": [f"h{gate}/bias" for gate in "ifgo"],
    },
    "gru": {
        "kernel": [f"i{gate}/kernel" for gate in "rzn"],
        "recurrent_kernel": [f"h{gate}/kernel" for gate in "rzn"],
        "bias": [f"i{gate}/bias" for gate in "rzn"],
        "candidate_bias": ["hn/bias"],
    },
}


def version() -> str:
    return flax.__version__


def cell_params(cell: str, weights: Arrays) -> dict[str, Any]:
    flat: Arrays = {}
    for name, paths in _PATHS[cell].items():
        flat.update(zip(paths, np.split(weights[name], len(paths), axis=-1), strict=True))
    return unflatten_dict(flat, sep="/")


def rnn_variables(cell: str, weights: Arrays) -> dict[str, Any]:
    return {"params": {"cell": cell_params(cell, weights)}}


def _by_name(cell: str, variables: dict[str, Any]) -> Arrays:
    flat = flatten_dict(variables["params"]["cell"], sep="/")
    return {
        name: np.concatenate([flat[path] for path in paths], axis=-1)
        for name, paths in _PATHS[cell].items()
    }


def entries(case: Case, data: Data) -> Iterator[Entry]:
    for cell_class in CELL_CLASSES.get(case.cell, []):
        rnn: Any = nn.RNN(cell_class(case.shape.hidden), time_major=True)
        yield jitted_entry(
            cell_class.__name__,
            case,
            data,
            rnn.apply,
            rnn_variables(case.cell, data.weights),
            by_name=partial(_by_name, case.cell),
            time_major=True,
        )
