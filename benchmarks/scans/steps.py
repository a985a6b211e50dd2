"""Recurrent steps as people write them in plain JAX, for the scan suite."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import log_sigmoid, sigmoid


class Model(NamedTuple):
    step: Callable[..., Any]
    """`(params, carry, x, done) -> (carry, y)`"""
    weights: Callable[[int, int], dict[str, tuple[int, ...]]]
    """Their shapes, for C inputs and K units."""
    states: int


def normalize(x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)


def gru_with_reset(p: Any, carry: Any, x: jax.Array, done: jax.Array) -> Any:
    h = jnp.where(done[:, None], 0.0, carry[0])
    reset = sigmoid(x @ p["Wr"] + p["br"] + h @ p["Rr"])
    update = sigmoid(x @ p["Wz"] + p["bz"] + h @ p["Rz"])
    candidate = jnp.tanh(x @ p["Wn"] + p["bn"] + reset * (h @ p["Rn"] + p["bh"]))
    h = (1 - update) * candidate + update * h
    return (h,), h


def lstm(p: Any, carry: Any, x: jax.Array, done: jax.Array) -> Any:
    c, h = carry
    i, f, g, o = jnp.split(x @ p["W"] + h @ p["R"] + p["b"], 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    h = sigmoid(o) * jnp.tanh(c)
    return (c, h), h


def layer_norm_lstm(p: Any, carry: Any, x: jax.Array, done: jax.Array) -> Any:
    c, h = carry
    gates = normalize(x @ p["W"]) * p["gw"] + normalize(h @ p["R"]) * p["gr"] + p["b"]
    i, f, g, o = jnp.split(gates, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    h = sigmoid(o) * jnp.tanh(normalize(c) * p["gc"] + p["bc"])
    return (c, h), h


def leaky_rnn(p: Any, carry: Any, x: jax.Array, done: jax.Array) -> Any:
    (h,) = carry
    h = h + sigmoid(p["rate"]) * (jnp.tanh(h) @ p["R"] + x @ p["W"] + p["b"] - h)
    return (h,), h


def slstm(p: Any, carry: Any, x: jax.Array, done: jax.Array) -> Any:
    c, n, m, h = carry
    i, f, z, o = jnp.split(x @ p["W"] + h @ p["R"] + p["b"], 4, -1)
    decayed = log_sigmoid(f) + m
    m = jnp.maximum(decayed, i)
    i, f = jnp.exp(i - m), jnp.exp(decayed - m)
    c, n = f * c + i * jnp.tanh(z), f * n + i
    h = sigmoid(o) * c / n
    return (c, n, m, h), h


def gru_with_norm(p: Any, carry: Any, x: jax.Array, done: jax.Array) -> Any:
    (h,) = carry
    gates = normalize(jnp.concatenate([h, x], -1) @ p["W"]) * p["g"] + p["b"]
    reset, candidate, update = jnp.split(gates, 3, -1)
    update = sigmoid(update - 1)
    h = update * jnp.tanh(sigmoid(reset) * candidate) + (1 - update) * h
    return (h,), h


def _six_products(c: int, k: int) -> dict[str, tuple[int, ...]]:
    shapes = {"W": (c, k), "R": (k, k), "b": (k,)}
    return {name + gate: shape for name, shape in shapes.items() for gate in "rzn"} | {"bh": (k,)}


def _gates(c: int, k: int, gates: int = 4) -> dict[str, tuple[int, ...]]:
    return {"W": (c, gates * k), "R": (k, gates * k), "b": (gates * k,)}


def _norms(c: int, k: int) -> dict[str, tuple[int, ...]]:
    return _gates(c, k) | {"gw": (4 * k,), "gr": (4 * k,), "gc": (k,), "bc": (k,)}


MODELS = {
    "GRU with a reset": Model(gru_with_reset, _six_products, 1),
    "LSTM": Model(lstm, _gates, 2),
    "LayerNorm LSTM": Model(layer_norm_lstm, _norms, 2),
    "Leaky RNN": Model(leaky_rnn, lambda c, k: _gates(c, k, 1) | {"rate": (k,)}, 1),
    "sLSTM": Model(slstm, _gates, 4),
    "GRU with a norm": Model(
        gru_with_norm, lambda c, k: {"W": (k + c, 3 * k), "g": (3 * k,), "b": (3 * k,)}, 1
    ),
}
