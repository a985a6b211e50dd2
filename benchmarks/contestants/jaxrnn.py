"""jaxrnn, as its users call it: batch-major, and for inference with the weights packed once."""

from collections.abc import Iterator
from importlib import metadata
from typing import Any

import jax

import jaxrnn
from benchmarks.cases import Arrays, Case, Data
from benchmarks.contestants import Entry
from benchmarks.contestants.jitted import jitted_entry
from benchmarks.timing import sampler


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


def _serving_entry(layer: Any, x: jax.Array) -> Entry:
    call = jax.jit(lambda layer, x, carry: layer(x, carry))
    carry = zeros = layer.initial_carry(len(x))

    def run() -> jax.Array:
        nonlocal carry
        carry, y = call(layer, x, carry)
        return y.block_until_ready()

    def results() -> Arrays:
        return {"y": jax.device_get(call(layer, x, call(layer, x, zeros)[0])[1])}

    return Entry("packed", sampler(run), results)


def entries(case: Case, data: Data) -> Iterator[Entry]:
    layer = make_layer(case.cell, data.weights)
    if not case.training:
        layer = jaxrnn.pack(layer)
    if case.serving:
        yield _serving_entry(layer, jax.device_put(data.x))
        return

    def by_name(gradient: Any) -> Arrays:
        return {name: getattr(gradient, name) for name in data.weights}

    yield jitted_entry("default", case, data, forward, layer, by_name=by_name, time_major=False)
