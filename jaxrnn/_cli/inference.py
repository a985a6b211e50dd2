"""Inference, which goes through the public layers just as a user's call does."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jaxrnn
from jaxrnn._cli.case import FIXED_SCALE_TYPES, Case
from jaxrnn._cli.network import Network, Operands
from jaxrnn._plain.cell import Arrays

_DATA_SHIFT = 128.0


def _one_layer(case: Case, weights: Arrays) -> Any:
    given: dict[str, Any] = dict(weights)
    if case.cell.endswith("lstm"):
        return jaxrnn.LSTM(**given)
    if case.cell.endswith("gru"):
        return jaxrnn.GRU(**given, reset_after=case.cell == "gru")
    form = jaxrnn.SimpleRNN if case.cell == "rnn" else jaxrnn.Dense
    return form(**given, activation=str(case.activation))


def _whole_layer(network: Network, weights: dict[str, Arrays]) -> Any:
    case = network.case
    stacks = [[_one_layer(case, weights[place]) for place in stack] for stack in network.stacks]
    if case.cell == "dense":
        return stacks[0][0]
    if len(stacks) == 2:
        return jaxrnn.Bidirectional(*map(jaxrnn.Stack, stacks), merge=case.direction)
    stack = jaxrnn.Stack(stacks[0])
    return jaxrnn.Reversed(stack) if case.direction == "reverse" else stack


def _call(network: Network, layer: Any, x: jax.Array, states: dict[str, Arrays]) -> Arrays:
    """Calls the layer, with states and outputs named as in `Network`."""
    if network.case.cell == "dense":
        return {"y": layer(x)}

    def as_carry(state: Arrays) -> Any:
        return (state["c"], state["h"]) if "c" in state else state["h"]

    carries = [tuple(as_carry(states[place]) for place in stack) for stack in network.stacks]
    carry, y = layer(x, tuple(carries) if len(carries) == 2 else carries[0], time_major=True)
    names = [place + name for place, one in network.layers() for name in one.cell.state_sizes]
    return {"y": y, **dict(zip(names, jax.tree.leaves(carry), strict=True))}


class Inference:
    """`function(*arguments)` is the call to time. It gets its data in the types of the case."""

    def __init__(self, network: Network, operands: Operands) -> None:
        case, x, states = network.case, operands.x, operands.states
        layer = _whole_layer(network, operands.weights)
        if case.dtype in FIXED_SCALE_TYPES:
            self._data_scale = 127 / _largest_value(network, operands)
            layer = jaxrnn.quantize(
                layer,
                weight_scale=str(case.weight_scale),
                data_scale=self._data_scale,
                data_shift=_DATA_SHIFT,
                output_dtype=jnp.uint8 if case.dtype.endswith("u8") else jnp.float32,
            )
            x = self._to_bytes(x)
            if case.dtype.startswith("u8"):
                states = {
                    place: {k: self._to_bytes(v) if k == "h" else v for k, v in state.items()}
                    for place, state in states.items()
                }
        elif case.is_quantized:
            layer = jaxrnn.quantize(layer, weight_scale=str(case.weight_scale))
        self.arguments = (layer, x, states)
        self.function: Callable[..., Arrays] = jax.jit(lambda *given: _call(network, *given))

    def _to_bytes(self, values: jax.Array) -> jax.Array:
        return jnp.round(values * self._data_scale + _DATA_SHIFT).astype(jnp.uint8)

    def as_floats(self, outputs: Arrays) -> Arrays:
        return {
            name: (array - _DATA_SHIFT) / self._data_scale if array.dtype == jnp.uint8 else array
            for name, array in outputs.items()
        }


def _largest_value(network: Network, operands: Operands) -> float:
    """What a fixed scale must cover: x, the first states and the gates, within ±1, and every y."""
    outputs, _, inputs = jax.jit(lambda given: network.run("inference", given, {}))(operands)
    return max(1.0, *(float(jnp.abs(values).max()) for values in (outputs["y"], *inputs.values())))
