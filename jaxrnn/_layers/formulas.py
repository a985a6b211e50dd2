"""One step of each built-in layer with all its options, for the interpreter.

Each takes a = xW + b, the state, and h as the product with R sees it, and gives the new state.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrnn._layers.options import Function, activation_of, bounded, precompiled_activation
from jaxrnn._plain.cell import Arrays, parts


def _clipped(function: Function, bound: float | None) -> Function:
    if bound is None:
        return function
    return lambda v: function(bounded(v, -float(bound), float(bound)))


def lstm(layer: Any, w: Arrays, a: jax.Array, state: Arrays, h: jax.Array) -> Arrays:
    gate = _clipped(activation_of(layer, "gate_activation"), layer.clip)
    candidate = _clipped(activation_of(layer, "activation"), layer.clip)
    squash = activation_of(layer, "output_activation" if layer.output_activation else "activation")

    def peek(total: jax.Array, index: int, c: jax.Array) -> jax.Array:
        if "peephole" not in w:
            return total
        return total + jnp.broadcast_to(w["peephole"][index], c.shape) * c

    c = state["c"]
    i, f, g, o = parts(a + h @ w["recurrent_kernel"], 4)
    c = gate(peek(f, 1, c)) * c + gate(peek(i, 0, c)) * candidate(g)
    c = _clipped(lambda c: c, layer.cell_clip)(c)
    h = gate(peek(o, 2, c)) * squash(c)
    return {"c": c, "h": h @ w["projection"] if "projection" in w else h}


def gru(layer: Any, w: Arrays, a: jax.Array, state: Arrays, h: jax.Array) -> Arrays:
    gate = _clipped(activation_of(layer, "gate_activation"), layer.clip)
    candidate = _clipped(activation_of(layer, "activation"), layer.clip)
    a_r, a_z, a_n = parts(a, 3)
    if layer.reset_after:
        u_r, u_z, u_n = parts(h @ w["recurrent_kernel"], 3)
        if "candidate_bias" in w:
            u_n += jnp.broadcast_to(w["candidate_bias"], u_n.shape)
        u_n *= gate(a_r + u_r)
    else:
        gates, last = jnp.split(w["recurrent_kernel"], [2 * h.shape[-1]], axis=1)
        u_r, u_z = parts(h @ gates, 2)
        u_n = (gate(a_r + u_r) * h) @ last
    z, n = gate(a_z + u_z), candidate(a_n + u_n)
    return {"h": n + z * (state["h"] - n)}


def simple(layer: Any, w: Arrays, a: jax.Array, state: Arrays, h: jax.Array) -> Arrays:
    function = precompiled_activation(layer) or activation_of(layer, "activation")
    return {"h": _clipped(function, layer.clip)(a + h @ w["recurrent_kernel"])}
