"""jaxrnn, as its users call it: batch-major, and with the weights packed afresh on every call."""

from collections.abc import Iterator
from importlib import metadata
from typing import Any

import jax

import jaxrnn
from benchmarks.cases import Arrays, Case, Data
from benchmarks.contestants import Entry
from benchmarks.contestants.jitted import jitted_entry


def version() -> str:
    try:
        release = metadata.version("jaxrnn")
    except metadata.PackageNotFoundError:
        release = "built in the checkout"
    return f"{release} on JAX {jax.__version__}"


def make_layer(cell: str, weights: Arrays) -> Any:
    arrays = jax.device_put(weights)
    if cell == "lstm":
        return jaxrnn.LSTM(**arrays)
    return jaxrnn.GRU(**arrays, reset_after=cell == "gru")


def forward(layer: Any, x: jax.Array, options: dict[str, jax.Array] | None = None) -> jax.Array:
    return layer(x, **(options or {}))[1]


def entries(case: Case, data: Data) -> Iterator[Entry]:
    layer = make_layer(case.cell, data.weights)

    def by_name(gradient: Any) -> Arrays:
        return {name: getattr(gradient, name) for name in data.weights}

    yield jitted_entry("default", case, data, forward, layer, by_name=by_name, time_major=False)
