"""The forms of a call: layouts, carries, single steps, dtypes and empty arrays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from support import (
    CELL_KINDS,
    assert_close,
    assert_equal,
    assert_matches_reference,
    random_inputs,
    random_layer,
)

from jaxrnn import Bidirectional, Reversed, Stack

F16, BF16, F32, F64 = jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64


def dtypes(tree):
    return jax.tree.map(lambda leaf: leaf.dtype, tree)


def random_controls(shape):
    rng = np.random.default_rng(0)
    return {"mask": rng.random(shape) < 0.7, "resets": rng.random(shape) < 0.3}


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("batch", [(), (4,), (2, 1, 4)], ids=str)
def test_batch_axes(batch, time_major):
    layer = random_layer("lstm")
    x, carry, cotangents = random_inputs(layer, batch, time_major=time_major)
    lengths = np.random.default_rng(0).integers(2, 6, batch)
    options = random_controls(x.shape[:-1]) | {"lengths": lengths, "time_major": time_major}
    assert_matches_reference(layer, x, carry, cotangents, **options)


@pytest.mark.parametrize("carry_batch", [(), (4,), (2, 1)], ids=str)
def test_learned_carry_broadcasts_and_gets_the_summed_gradient(carry_batch):
    layer = random_layer("lstm_projection")
    x, _, cotangents = random_inputs(layer, (2, 4))
    assert_matches_reference(layer, x, random_inputs(layer, carry_batch)[1], cotangents)


def test_none_stands_for_any_part_of_a_carry():
    layer = Stack([random_layer("lstm"), random_layer("lstm", 6), random_layer("gru", 6)])
    x, ((c, _), (_, h), _), cotangents = random_inputs(layer)
    assert_matches_reference(layer, x, ((c, None), (None, h), None), cotangents)


def test_lists_are_accepted():
    layer = random_layer("lstm")
    x, (c, h), _ = random_inputs(layer)
    options = random_controls((2, 5)) | {"lengths": np.array([5, 3])}
    lists = {name: value.tolist() for name, value in options.items()}
    actual = layer(x.tolist(), [c.tolist(), h.tolist()], **lists)
    assert_close(actual, reference.run(layer, x, (c, h), **options))


@pytest.mark.parametrize(
    "lengths",
    [
        [2**40, -(2**40)],
        np.array([2**32 + 1, -(2**32) + 1]),
        np.array([2**63, 0], np.uint64),
        np.array([2**31, 0], np.uint32),
        np.array([200, 0], np.uint8),
        np.array([100, -100], np.int8),
    ],
    ids=str,
)
def test_lengths_of_any_integer_type_are_clamped(lengths):
    layer = random_layer("rnn_tanh")
    x, _, _ = random_inputs(layer)
    assert_close(layer(x, lengths=lengths), reference.run(layer, x, lengths=[5, 0]))


@pytest.mark.parametrize("name", [*CELL_KINDS, "stack"])
def test_scan_over_step_equals_a_call(name):
    stack = Stack([random_layer("lstm"), random_layer("gru", 6)])
    layer = stack if name == "stack" else random_layer(name)
    x, carry, cotangents = random_inputs(layer, time_major=True)
    controls = random_controls((5, 2))

    def scan(layer, x, carry):
        return jax.lax.scan(lambda c, now: layer.step(c, now[0], **now[1]), carry, (x, controls))

    @jax.jit
    def run(*inputs):
        values, pullback = jax.vjp(scan, *inputs)
        return {"values": values, "gradients": pullback(cotangents)}

    expected = reference.values_and_gradients(
        layer, x, carry, cotangents, time_major=True, **controls
    )
    assert_close(run(layer, x, carry), expected)


@pytest.mark.parametrize("batch", [(), (2, 4)], ids=str)
def test_step_without_a_carry(batch):
    layer = random_layer("gru")
    x, _, _ = random_inputs(layer, batch, steps=1, time_major=True)
    h, y = reference.run(layer, x, time_major=True)
    assert_close(layer.step(None, x[0]), (h, y[0]))


def test_initial_carry_is_zeros_in_the_shape_of_the_layer():
    layer = Stack(
        [
            Bidirectional(random_layer("lstm_projection"), random_layer("gru")),
            Reversed(random_layer("rnn_tanh", 10, 7)),
        ]
    )
    for given, batch in [((), ()), (2, (2,)), ((2, 5), (2, 5))]:
        expected = jax.tree.map(lambda n, batch=batch: np.zeros((*batch, n)), (((6, 4), 6), 7))
        assert_equal(layer.initial_carry(given), expected)


@pytest.mark.parametrize(
    ("weights", "given", "expected"),
    [(F32, None, F32), (BF16, None, F32), (F16, None, F32), (F64, None, F64), (F32, BF16, BF16)],
)
def test_type_of_initial_carry(weights, given, expected):
    with jax.enable_x64():
        carry = random_layer("lstm", dtype=weights).initial_carry((2,), given)
    assert dtypes(carry) == (expected, expected)


@pytest.mark.parametrize(
    ("x_type", "weights", "carry_type", "y_type", "final_type"),
    [
        (F32, F32, None, F32, F32),
        (F64, F32, None, F64, F64),
        (F32, F64, None, F64, F64),
        (BF16, F32, None, F32, F32),
        (F32, BF16, None, F32, F32),
        (BF16, BF16, None, BF16, F32),
        (F16, F16, None, F16, F32),
        (F16, BF16, None, F32, F32),
        (BF16, BF16, BF16, BF16, BF16),
        (BF16, BF16, F32, BF16, F32),
        (F32, F32, F64, F32, F64),
        (F32, F32, F16, F32, F16),
    ],
)
def test_x_and_weights_promote_but_the_carry_does_not(
    x_type, weights, carry_type, y_type, final_type
):
    with jax.enable_x64():
        layer = random_layer("lstm", dtype=weights)
        carry = carry_type and (np.zeros(6, carry_type),) * 2
        for implementation in ("ffi", "xla"):
            call = functools.partial(layer, implementation=implementation)
            outputs = jax.eval_shape(call, np.zeros((2, 5, 3), x_type), carry)
            assert dtypes(outputs) == ((final_type, final_type), y_type)


def test_mixed_types_are_computed_in_the_wider_one():
    with jax.enable_x64():
        layer = random_layer("gru", dtype=F32)
        x, _, _ = random_inputs(layer, dtype=F64)
        assert_close(layer(x), reference.run(layer, x), 1e-12)


def test_gradients_have_the_types_of_their_inputs():
    layer = random_layer("gru", dtype=BF16)
    inputs = layer, np.zeros((2, 5, 3), F32), np.zeros(6, F16)
    grad = jax.grad(lambda layer, x, h: layer(x, h)[1].sum(), (0, 1, 2))
    assert jax.tree.leaves(dtypes(jax.eval_shape(grad, *inputs))) == jax.tree.leaves(dtypes(inputs))


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@pytest.mark.parametrize(("rows", "steps"), [(2, 0), (0, 5), (0, 0)])
@pytest.mark.parametrize("name", ["lstm_peephole_projection", "gru", "classic_gru", "rnn_tanh"])
def test_no_steps_or_no_rows(name, rows, steps, implementation):
    layer = random_layer(name)
    inputs = random_inputs(layer, (rows,), steps)
    options = {"lengths": np.full(rows, 3), "resets": np.ones((rows, steps), bool)}
    assert_matches_reference(layer, *inputs, 0, implementation, **options if rows else {})


def test_initial_carry_takes_a_symbolic_batch_size():
    (rows,) = jax.export.symbolic_shape("rows")
    layer = random_layer("gru")
    assert jax.eval_shape(lambda: layer.initial_carry(rows)).shape == (rows, 6)


def test_a_carry_may_be_a_list_without_jit():
    layer, x, h = random_layer("gru"), np.ones((2, 1, 3), np.float32), np.ones(6, np.float32)
    expected = layer(x, h)
    with jax.disable_jit():
        assert_close(layer(x, h.tolist()), expected)
