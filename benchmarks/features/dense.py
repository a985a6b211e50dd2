"""The fused dense layer against XLA's own matrix product."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jaxrnn
from benchmarks.contestants.jitted import compiled_pass
from benchmarks.features._common import time_ratio
from benchmarks.targets import Figure
from benchmarks.timing import Budget

_SIZES = [(256, 512, 512), (2048, 1024, 1024)]


def _fused(layer: Any, x: jax.Array) -> jax.Array:
    return layer(x)


def _plain(layer: Any, x: jax.Array) -> jax.Array:
    return jax.nn.relu(x @ layer.kernel + layer.bias)


def dense(budget: Budget) -> Iterator[Figure]:
    """How many times as fast as `jnp` `Dense` with ReLU is, at (N, C, K)."""
    rng = np.random.default_rng(0)
    for batch, inputs, outputs in _SIZES:
        layer = jaxrnn.Dense.init(jax.random.key(0), inputs, outputs, activation="relu")
        x = rng.standard_normal((batch, inputs), np.float32)
        dy = rng.standard_normal((batch, outputs), np.float32)
        for label, training in [("forward", False), ("forward and backward", True)]:
            plain, fused = (compiled_pass(f, training, layer, x, dy) for f in (_plain, _fused))
            speedup = time_ratio(budget, plain, fused)
            yield Figure(f"{batch, inputs, outputs} {label}", speedup, "≥", 1)
