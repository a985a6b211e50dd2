"""Builds Keras layers with random weights on its JAX backend, and compares with them."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np
from support import assert_close, random_inputs, random_like

import jaxrnn

layers = keras.layers

N, T, C, K = 2, 5, 3, 6
ZEROS = {"kernel_initializer": "zeros", "recurrent_initializer": "zeros"}


# The others need arguments, or change the number of units.
ACTIVATIONS = set(dir(keras.activations)) - {"get", "serialize", "deserialize", "glu", "threshold"}
ACTIVATIONS = sorted(name for name in ACTIVATIONS if name[0] != "_")


def make(cls, units=K, **options):
    return cls(units, return_sequences=True, return_state=True, **ZEROS, **options)


def wrap(cell, **options):
    return layers.RNN(cell, return_sequences=True, return_state=True, **options)


def built(layer, shape=(N, T, C)):
    with jax.numpy_rank_promotion("allow"):
        layer.build(shape)
    layer.set_weights(random_like(layer.get_weights(), scale=lambda shape: 0.4))
    return layer


def as_states(layer, carry):
    """Keras keeps one list for both directions, with an LSTM's h before its c."""
    if isinstance(layer, jaxrnn.Reversed):
        return as_states(layer.layer, carry)
    if isinstance(layer, jaxrnn.Bidirectional):
        return as_states(layer.forward, carry[0]) + as_states(layer.backward, carry[1])
    if isinstance(layer, jaxrnn.Stack):
        return [as_states(*pair) for pair in zip(layer.layers, carry, strict=True)]
    return [*carry[::-1]] if isinstance(layer, jaxrnn.LSTM) else [carry]


def assert_agrees(source, backwards=False, mask=None, implementation="ffi"):
    layer = jaxrnn.convert.from_keras(built(source))
    x, carry, _ = random_inputs(layer, (N,), T)
    final, y = layer(x, carry, mask=mask, implementation=implementation)
    with jax.numpy_rank_promotion("allow"):
        outputs = source(x, initial_state=as_states(layer, carry), mask=mask)
    halves = 2 if getattr(source, "merge_mode", "") is None else 1
    assert_close(jax.tree.leaves(as_states(layer, final)), jax.tree.leaves(outputs[halves:]))
    assert_close(y[:, ::-1] if backwards else y, np.concatenate(outputs[:halves], -1))
