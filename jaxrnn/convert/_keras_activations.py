"""Recognises the activation of a Keras cell, which may be a function, a partial one or a layer."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrnn.convert._activations import Function
from jaxrnn.convert._messages import type_name


def read_activation(keras: Any, cell: Any, argument: str) -> Function:
    """The function that `cell` was given as `argument`."""
    function = getattr(cell, argument)
    while type(function) is keras.layers.Activation:
        function = function.activation
    label = getattr(function, "__name__", type_name(function))
    return Function(argument, label, *_identify(keras, function))


def _identify(keras: Any, function: Any) -> tuple[str | None, float]:
    """Our name for `function`, and its negative slope. Names prove nothing, so go by identity."""
    own, ops = keras.activations, keras.ops
    if type(function) is keras.layers.LeakyReLU:
        return "relu", float(function.negative_slope)
    if type(function) is keras.layers.ReLU and function.max_value is None:
        return (None, 0.0) if function.threshold else ("relu", float(function.negative_slope))
    if type(function) is functools.partial:
        is_leaky = function.func in (own.relu, own.leaky_relu, ops.leaky_relu, jax.nn.leaky_relu)
        if is_leaky and not function.args and function.keywords.keys() == {"negative_slope"}:
            return "relu", float(function.keywords["negative_slope"])
    known = {
        ("tanh", 0.0): (own.tanh, ops.tanh, jnp.tanh),
        ("sigmoid", 0.0): (own.sigmoid, ops.sigmoid, jax.nn.sigmoid),
        ("relu", 0.0): (own.relu, ops.relu, jax.nn.relu),
        ("relu", 0.2): (own.leaky_relu, ops.leaky_relu),
        ("relu", 0.01): (jax.nn.leaky_relu,),
        ("identity", 0.0): (own.linear, jax.nn.identity),
    }
    return next((ours for ours, theirs in known.items() if function in theirs), (None, 0.0))
