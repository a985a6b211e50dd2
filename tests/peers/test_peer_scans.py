"""With only the decorator, the gradients of Haiku and Keras models have no loop of XLA's."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import haiku as hk
import jax
import keras
import numpy as np
import pytest
from scan.scan_support import check_decorator, normal

N, T, C, K = 12, 7, 5, 16


@pytest.fixture(autouse=True)
def as_these_libraries_need():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize("kind", [hk.LSTM, hk.GRU, hk.VanillaRNN])
def test_haiku_unrolls_a_reset_core(kind):
    @hk.without_apply_rng
    @hk.transform
    def model(x):
        core = hk.ResetCore(kind(K))
        return hk.dynamic_unroll(core, (x, x[..., 0] > 0.5), core.initial_state(N))

    (x,) = normal(0, (T, N, C))
    params = jax.tree.map(lambda p: p + normal(1, p.shape)[0] / 4, model.init(jax.random.key(0), x))
    check_decorator(lambda params: model.apply(params, x), params)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU, keras.layers.SimpleRNN])
def test_keras_layer(kind, masked):
    layer, (x,) = kind(K, return_sequences=True), normal(0, (N, T, C))
    layer.build(x.shape)
    mask = {"mask": np.arange(T)[None] <= np.arange(N)[:, None]} if masked else {}
    others = [variable.value for variable in layer.non_trainable_variables]
    weights = normal(1, *(variable.shape for variable in layer.trainable_variables))
    check_decorator(lambda weights: layer.stateless_call(weights, others, x, **mask)[0], weights)
