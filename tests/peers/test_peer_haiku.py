"""Converted cores against Haiku."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, assert_equal, random_inputs, random_like

from jaxrnn.convert import from_haiku

C, K = 3, 6


class Model(hk.Module):
    def __init__(self, make):
        super().__init__()
        self.cores = [make(), make()]

    def __call__(self, x, state=None):
        state = self.cores[1].initial_state(x.shape[1]) if state is None else state
        self.cores[0](x[0], state)
        return hk.dynamic_unroll(self.cores[1], x, state)


def build(make):
    """The second core of a model, the model's random parameters, and its function."""
    cores = []

    def forward(*arguments):
        model = Model(make)
        cores.append(model.cores[1])
        return model(*arguments)

    init, apply = hk.without_apply_rng(hk.transform(forward))
    shapes = jax.eval_shape(init, jax.random.key(0), np.zeros((1, 2, C), np.float32))
    return cores[0], random_like(shapes, scale=lambda shape: 0.4), apply


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: hk.LSTM(K), "lstm_1"),
        (lambda: hk.GRU(K), "model/~/gru_1"),
        (lambda: hk.VanillaRNN(K), "vanilla_rnn_1"),
        (lambda: hk.VanillaRNN(K, double_bias=False, name="core"), "core_1"),
    ],
)
def test_core_agrees(make, name):
    core, params, apply = build(make)
    layer = jax.jit(lambda params: from_haiku(core, params))(params)
    assert_equal(from_haiku(name, params), layer)

    x, carry, _ = random_inputs(layer, time_major=True)
    is_lstm = isinstance(core, hk.LSTM)
    y, state = apply(params, x, hk.LSTMState(*carry[::-1]) if is_lstm else carry)
    expected = (state.cell, state.hidden) if is_lstm else state
    assert_close(layer(x, carry, time_major=True, implementation="ffi"), (expected, y))


@pytest.mark.parametrize("cls", [hk.LSTM, hk.GRU, hk.VanillaRNN])
def test_name_of_a_class_stands_for_its_default_name(cls):
    init, _ = hk.transform(lambda x: (core := cls(K))(x, core.initial_state(1)))
    params = random_like(jax.eval_shape(init, jax.random.key(0), np.zeros((1, C), np.float32)))
    name = next(iter(params)).partition("/")[0]
    assert_equal(from_haiku(cls.__name__, params), from_haiku(name, params))


def test_forget_bias_is_not_rounded_in_a_half_type():
    core, params, _ = build(lambda: hk.LSTM(K))
    half = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), params)
    wide = jax.tree.map(lambda weight: weight.astype(np.float32), half)
    assert_equal(from_haiku(core, half), from_haiku(core, wide))


def test_other_cores_are_refused():
    class LSTM(hk.LSTM):
        pass

    for make in (lambda: LSTM(K), lambda: hk.DeepRNN([hk.GRU(K)])):
        core, params, _ = build(make)
        with pytest.raises(TypeError, match=f"no subclass, got .*{type(core).__name__}"):
            from_haiku(core, params)


LINEAR = {"w": np.ones((C + K, 4 * K)), "b": np.ones(4 * K)}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gru/linear": LINEAR}, "one module called 'lstm', found 0 among 'gru/linear'"),
        ({"a/lstm/linear": LINEAR, "b/lstm/linear": LINEAR}, "found 2 among 'a/lstm', 'b/lstm'"),
        (
            {"lstm/linear": LINEAR, "lstm/norm": {"scale": np.ones(K)}},
            "'norm/scale', which are not",
        ),
        ({"lstm/linear": LINEAR | {"w": np.ones((K, 4 * K))}}, r"must be \[C \+ K, 4K\]"),
        ({"lstm/linear": LINEAR | {"b": np.ones(1)}}, r"linear/b must have shape \(24,\)"),
        ({"lstm/linear": LINEAR | {"w": np.ones(K)}}, "linear/w must have rank 2"),
    ],
)
def test_parameters_that_are_no_core_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        from_haiku("lstm", params)


def test_parameters_of_one_module_are_refused():
    with pytest.raises(TypeError, match="params must map each module's name"):
        from_haiku("lstm", LINEAR)
