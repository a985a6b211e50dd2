"""What a long sequence needs beside its arguments and results, as XLA counts it."""

import jax
import numpy as np
import pytest
import reference
from flax import linen as nn
from support import CELL_KINDS, TOLERANCES, assert_close, assert_equal, random_inputs, random_layer

import jaxrnn
import jaxrnn.linen

pytestmark = pytest.mark.optimized
N, C, K, T = 8, 16, 128, 20_000
MIB = 2**20


def sequences(steps=T):
    return jax.ShapeDtypeStruct((N, steps, C), np.float32)


def scratch(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def assert_does_not_grow(function, weights):
    assert "jaxrnn_fwd" in jax.jit(function).lower(weights, sequences()).as_text()
    assert scratch(function, weights, sequences()) == scratch(function, weights, sequences(100))


@pytest.mark.parametrize("prepare", [lambda layer: layer, jaxrnn.pack, jaxrnn.quantize])
@pytest.mark.parametrize("options", [{}, {"return_sequences": False}], ids=str)
def test_last_state_needs_no_more_memory_for_more_steps(prepare, options):
    layer = prepare(random_layer("lstm", C, K))
    assert_does_not_grow(lambda layer, x: layer(x, **options)[0], layer)


def test_last_state_of_the_drop_in_needs_no_more_memory_for_more_steps():
    rnn = jaxrnn.linen.RNN(nn.LSTMCell(K), return_carry=True)
    params = jax.eval_shape(rnn.init, jax.random.key(0), sequences(1))
    assert_does_not_grow(lambda params, x: rnn.apply(params, x)[0], params)


@pytest.mark.parametrize("cell", CELL_KINDS)
@pytest.mark.parametrize("steps", [1, 5])
def test_without_y_the_carry_and_its_gradients_are_the_same(cell, steps):
    layer = random_layer(cell)
    x, carry, (d_carry, dy) = random_inputs(layer, (3,), steps)
    lengths = np.array([5, 0, 2])
    (final, _), pullback = jax.vjp(lambda *a: a[0](*a[1:], lengths=lengths), layer, x, carry)

    def last(layer, x, carry):
        return layer(x, carry, lengths=lengths, return_sequences=False)[0]

    assert_equal(last(layer, x, carry), final)
    found = jax.vjp(last, layer, x, carry)[1](d_carry)
    assert_equal(found, pullback((d_carry, np.zeros_like(dy))))


@pytest.mark.parametrize(
    ("cell", "dtype", "steps", "options"),
    [
        ("lstm_peephole_projection", "float32", 7, {"reverse": True, "time_major": True}),
        ("gru", "bfloat16", 6, {}),
        ("classic_gru", "float32", 2, {}),
    ],
)
def test_checkpoint_every_stays_on_the_precompiled_stages(cell, dtype, steps, options):
    layer = random_layer(cell, dtype=dtype)
    x, carry, cotangents = random_inputs(layer, (2, 4), steps, time_major=bool(options))
    options = options | {"mask": x[..., 0] > -0.7, "resets": x[..., 1] > 1}

    def train(layer, x, carry):
        values, pullback = jax.vjp(
            lambda layer, *rest: layer(*rest, checkpoint_every=3, **options), layer, x, carry
        )
        return {"values": values, "gradients": pullback(cotangents)}

    text = jax.jit(train).lower(layer, x, carry).as_text()
    assert "jaxrnn_bwd" in text and "jaxrnn_scan" not in text
    expected = reference.values_and_gradients(layer, x, carry, cotangents, **options)
    assert_close(jax.jit(train)(layer, x, carry), expected, TOLERANCES[dtype])


def test_checkpoint_every_under_vmap_and_without_steps():
    layer = random_layer("lstm")
    x, _, _ = random_inputs(layer, (3, 2), 7)
    assert_equal(jax.vmap(lambda x: layer(x, checkpoint_every=3))(x), layer(x))
    assert_equal(layer(x[..., :0, :], checkpoint_every=3), layer(x[..., :0, :]))


def test_checkpoint_every_trains_a_long_sequence_in_little_memory():
    def gradient(every):
        return jax.grad(lambda layer, x: layer(x, checkpoint_every=every)[0][1].sum())

    layer = random_layer("lstm", C, K)
    assert scratch(gradient(200), layer, sequences()) < 40 * MIB
    x, _, _ = random_inputs(layer, (N,), 450)
    assert_close(jax.jit(gradient(200))(layer, x), jax.jit(gradient(None))(layer, x))


@pytest.mark.parametrize("steps", [T, T + 11])
def test_checkpoint_every_makes_no_copy_of_x(steps):
    x = jax.ShapeDtypeStruct((N, steps, K), np.float32)
    gradient = jax.grad(lambda layer, x: layer(x, checkpoint_every=200)[0][1].sum())
    assert scratch(gradient, random_layer("lstm", K, K), x) < 10 * MIB


def test_checkpoint_every_has_second_derivatives_in_x():
    layer = random_layer("gru")
    x, _, _ = random_inputs(layer, (2,), 7)

    def curvature(every):
        gradient = jax.grad(lambda x: (layer(x, checkpoint_every=every)[1] ** 2).sum())
        return jax.jvp(gradient, (x,), (x,)), jax.grad(lambda x: (gradient(x) ** 2).sum())(x)

    assert_close(curvature(3), curvature(None))
