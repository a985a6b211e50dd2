"""Converted layers against Keras 3 on its JAX backend."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np
import pytest
from keras import layers
from support import assert_close, random_inputs, random_like

from jaxrnn.convert import from_keras

N, T, C, K = 2, 5, 3, 6
ZEROS = {"kernel_initializer": "zeros", "recurrent_initializer": "zeros"}


def make(cls, units=K, **options):
    return cls(units, return_sequences=True, return_state=True, **ZEROS, **options)


def built(layer):
    layer.build((N, T, C))
    layer.set_weights(random_like(layer.get_weights(), scale=lambda shape: 0.4))
    return layer


def as_states(carry):
    """Keras keeps one flat list, with an LSTM's h before its c."""
    if not isinstance(carry, tuple):
        return [carry]
    return [*carry[0][::-1], *carry[1][::-1]] if isinstance(carry[0], tuple) else [*carry[::-1]]


def assert_agrees(source, backwards=False, mask=None):
    layer = from_keras(built(source))
    x, carry, _ = random_inputs(layer, (N,), T)
    final, y = layer(x, carry, mask=mask, implementation="ffi")
    is_pair_of_h = isinstance(source, layers.Bidirectional) and not isinstance(carry[0], tuple)
    states = list if is_pair_of_h else as_states
    with jax.numpy_rank_promotion("allow"):
        expected_y, *expected_states = source(x, initial_state=states(carry), mask=mask)
    assert_close(states(final), expected_states)
    assert_close(y[:, ::-1] if backwards else y, expected_y)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (layers.LSTM, {}),
        (layers.LSTM, {"use_bias": False, "dropout": 0.5}),
        (layers.LSTM, {"go_backwards": True}),
        (layers.GRU, {}),
        (layers.GRU, {"reset_after": False}),
        (layers.GRU, {"use_bias": False}),
        (layers.SimpleRNN, {"go_backwards": True}),
        *(
            (layers.SimpleRNN, {"activation": activation})
            for activation in ("sigmoid", "relu", "leaky_relu", None, layers.LeakyReLU(0.1))
        ),
    ],
)
def test_layer_agrees(cls, options):
    assert_agrees(make(cls, **options), options.get("go_backwards", False))


@pytest.mark.parametrize(("cls", "merge"), [(layers.LSTM, "concat"), (layers.GRU, "sum")])
def test_bidirectional_agrees(cls, merge):
    assert_agrees(layers.Bidirectional(make(cls), merge))


def test_bidirectional_that_goes_backwards_agrees():
    first, second = make(layers.GRU, go_backwards=True), make(layers.GRU)
    assert_agrees(layers.Bidirectional(first, backward_layer=second), backwards=True)


@pytest.mark.filterwarnings("ignore:.*this layer does not support masking")
def test_bidirectional_with_its_own_backward_layer_agrees_under_a_mask():
    backward = make(layers.SimpleRNN, 4, go_backwards=True)
    mask = np.array([[0, 1, 0, 1, 1], [1, 1, 1, 0, 0]], bool)
    assert_agrees(layers.Bidirectional(make(layers.GRU), backward_layer=backward), mask=mask)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: make(layers.LSTM), "no weights yet"),
        (lambda: built(make(layers.LSTM, activation="relu")), "activation .* tanh, got relu"),
        (
            lambda: built(make(layers.GRU, recurrent_activation="hard_sigmoid")),
            "recurrent_activation .* sigmoid, got hard_sigmoid",
        ),
        (lambda: built(make(layers.SimpleRNN, activation="gelu")), "got gelu"),
        (lambda: built(layers.Bidirectional(make(layers.GRU), "ave")), "merge_mode .* got 'ave'"),
    ],
)
def test_missing_feature_is_refused_by_name(source, message):
    with pytest.raises(ValueError, match=message):
        from_keras(source())


def test_models_and_subclasses_are_refused():
    class LSTM(layers.LSTM):
        pass

    with pytest.raises(TypeError, match="no subclass"):
        from_keras(built(make(LSTM)))
    with pytest.raises(TypeError, match=r"got keras\.Sequential\. Pass its recurrent layers"):
        from_keras(keras.Sequential([layers.GRU(K)]))
