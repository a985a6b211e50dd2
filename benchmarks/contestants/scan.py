"""What an expert writes in plain JAX: xW for all steps in one product, then a `lax.scan`."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid

from benchmarks.cases import Case, Data
from benchmarks.contestants import Entry
from benchmarks.contestants.jitted import jitted_entry

Weights = dict[str, Array]


def version() -> str:
    return jax.__version__


def _lstm(weights: Weights, zeros: Array, projected: Array) -> Array:
    def step(carry: tuple[Array, Array], a: Array) -> tuple[Any, Array]:
        c, h = carry
        i, f, g, o = jnp.split(a + h @ weights["recurrent_kernel"], 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        return (c, h), h

    return jax.lax.scan(step, (zeros, zeros), projected)[1]


def _gru(weights: Weights, zeros: Array, projected: Array) -> Array:
    def step(h: Array, a: Array) -> tuple[Array, Array]:
        a_r, a_z, a_n = jnp.split(a, 3, axis=-1)
        u_r, u_z, u_n = jnp.split(h @ weights["recurrent_kernel"], 3, axis=-1)
        n = jnp.tanh(a_n + sigmoid(a_r + u_r) * (u_n + weights["candidate_bias"]))
        h = n + sigmoid(a_z + u_z) * (h - n)
        return h, h

    return jax.lax.scan(step, zeros, projected)[1]


def _classic_gru(weights: Weights, zeros: Array, projected: Array) -> Array:
    edge = [2 * zeros.shape[-1]]
    gate_kernel, candidate_kernel = jnp.split(weights["recurrent_kernel"], edge, axis=-1)

    def step(h: Array, a: Array) -> tuple[Array, Array]:
        a_gates, a_n = jnp.split(a, edge, axis=-1)
        r, z = jnp.split(sigmoid(a_gates + h @ gate_kernel), 2, axis=-1)
        n = jnp.tanh(a_n + (r * h) @ candidate_kernel)
        h = n + z * (h - n)
        return h, h

    return jax.lax.scan(step, zeros, projected)[1]


def entries(case: Case, data: Data) -> Iterator[Entry]:
    recur = {"lstm": _lstm, "gru": _gru, "classic_gru": _classic_gru}[case.cell]

    def forward(weights: Weights, x: Array) -> Array:
        zeros = jnp.zeros((case.shape.batch, case.shape.hidden))
        return recur(weights, zeros, x @ weights["kernel"] + weights["bias"])

    yield jitted_entry("hoisted", case, data, forward, data.weights, by_name=dict, time_major=True)
