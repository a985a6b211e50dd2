"""Lengths, masks, resets and direction: the ways in which recurrent layers have failed users.

Most tests share one shape and pass all three controls, so that a cell compiles once per direction.
"""

import collections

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
    engine_cells,
    random_inputs,
    random_layer,
    values_and_gradients,
)

import jaxrnn

N, T = 2, 5
Result = collections.namedtuple("Result", "carry y d_layer dx d_carry")


def as_result(found):
    return Result(*jax.device_get((*found["values"], *found["gradients"])))


def each_row(flags):
    return np.broadcast_to(np.array(flags, bool), (N, T))


def filled(tree, value):
    return jax.tree.map(lambda leaf: np.full_like(leaf, value), tree)


def row(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def added(*trees):
    return jax.tree.map(lambda *leaves: sum(leaves), *trees)


class Case:
    """A random layer and inputs, which a test may change before it runs them."""

    def __init__(self, name, reverse, implementation):
        self.layer, self.reverse, self.implementation = random_layer(name), reverse, implementation
        self.x, self.carry, (self.d_carry, self.dy) = random_inputs(self.layer, (N,), T)

    def run(self, lengths=(T, T), mask=True, resets=False):
        found = values_and_gradients(
            *(self.layer, self.x, self.carry, (self.d_carry, self.dy)),
            lengths=np.array(lengths),
            mask=each_row(mask),
            resets=each_row(resets),
            reverse=self.reverse,
            implementation=self.implementation,
        )
        return as_result(found)

    def alone(self, steps, carry, d_carry, rows=slice(None)):
        """The reference on some steps alone: it sees no lengths, mask or resets."""
        x, dy = self.x[rows][..., steps, :], self.dy[rows][..., steps, :]
        return as_result(
            reference.values_and_gradients(
                self.layer, x, carry, (d_carry, dy), reverse=self.reverse
            )
        )

    def assert_equals_kept_steps(self, result, steps):
        skipped = np.setdiff1d(range(T), steps)
        kept = result._replace(y=result.y[:, steps], dx=result.dx[:, steps])
        assert_close(kept, self.alone(steps, self.carry, self.d_carry))
        assert not result.y[:, skipped].any()
        assert not result.dx[:, skipped].any()

    def assert_equals_two_runs(self, result, early, late):
        first, second = (late, early) if self.reverse else (early, late)
        zero = filled(self.carry, 0)
        one, two = self.alone(first, self.carry, zero), self.alone(second, None, self.d_carry)
        assert_close((result.y[:, first], result.dx[:, first]), (one.y, one.dx))
        assert_close((result.y[:, second], result.dx[:, second]), (two.y, two.dx))
        assert_close((result.carry, result.d_carry), (two.carry, one.d_carry))
        assert_close(result.d_layer, added(one.d_layer, two.d_layer))


@pytest.fixture(params=["ffi", "xla"])
def implementation(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["forward", "reverse"])
def reverse(request):
    return request.param


@pytest.fixture(params=[*CELL_KINDS, *engine_cells("layer_norm_lstm")])
def name(request):
    return request.param


stock_cells = pytest.mark.parametrize("name", CELL_KINDS)
"""For what follows from their sigmoids, their tanh or their zero state, and for their kernels."""


@pytest.fixture
def case(name, reverse, implementation):
    return Case(name, reverse, implementation)


def test_empty_row_passes_its_carry_and_gradient_through(case):
    result = case.run(lengths=[0, 3])
    assert_equal(row((result.carry, result.d_carry), 0), row((case.carry, case.d_carry), 0))
    assert not result.y[0].any()
    assert not result.dx[0].any()
    other = case.alone([0, 1, 2], row(case.carry, 1), row(case.d_carry, 1), rows=1)
    assert_close(result.d_layer, other.d_layer)


def test_batch_of_empty_rows_has_no_weight_gradient(case):
    zeros = filled((case.dy, case.layer, case.x), 0)
    assert_equal(case.run(lengths=[0, 0]), Result(case.carry, *zeros, case.d_carry))


def test_steps_past_the_longest_row_are_written(case):
    case.run()  # Leaves other values in the memory that the next call may be given.
    result = case.run(lengths=[2, 3])
    for i, length in enumerate([2, 3]):
        alone = case.alone(slice(length), row(case.carry, i), row(case.d_carry, i), rows=i)
        assert_close((result.y[i, :length], result.dx[i, :length]), (alone.y, alone.dx))
        assert not result.y[i, length:].any()
        assert not result.dx[i, length:].any()


@pytest.mark.parametrize("control", [{"lengths": [2, 2]}, {"mask": [1, 1, 0, 0, 0]}], ids=str)
def test_nan_in_padding_reaches_no_result_and_no_gradient(case, control):
    case.x[:, 0], case.x[:, 1] = 1, 10
    clean = case.run(**control)
    case.x[:, 2:4], case.x[:, 4], case.dy[:, 2:] = np.nan, np.inf, np.nan
    assert_equal(case.run(**control), clean)


def test_mask_with_holes_equals_running_the_kept_steps(case):
    case.assert_equals_kept_steps(case.run(mask=[0, 1, 0, 1, 0]), [1, 3])


def test_lengths_and_mask_combine(case):
    case.assert_equals_kept_steps(case.run(lengths=[4, 4], mask=[1, 0, 1, 1, 1]), [0, 2, 3])


def test_lengths_are_clamped(case):
    assert_equal(case.run(lengths=[-1, T + 5]), case.run(lengths=[0, T]))
    assert_equal(case.run(lengths=[2**31 - 1, -(2**31)]), case.run(lengths=[T, 0]))


def test_reset_equals_two_separate_runs(case):
    case.assert_equals_two_runs(case.run(resets=[0, 0, 1, 0, 0]), [0, 1], [2, 3, 4])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "uint8"])
def test_any_number_but_zero_is_a_reset(dtype):
    """0.5 and 256 would become zero in a byte."""
    layer = random_layer("gru")
    x, carry, _ = random_inputs(layer, (N,), T)
    resets = jnp.array([[0, 1, 0, 0.5, 0], [256, 0, 2, 0, -1]]).astype(dtype)
    flags = np.asarray(resets) != 0
    assert_close(layer(x, carry, resets=resets), reference.run(layer, x, carry, resets=flags))
    stepped = layer.step(carry, x[:, 0], resets=resets[:, 0])[1]
    assert_close(stepped, reference.run(layer, x, carry, resets=flags)[1][:, 0])


def test_reset_counts_at_a_masked_step(case):
    result = case.run(mask=[1, 1, 0, 1, 1], resets=[0, 0, 1, 0, 0])
    case.assert_equals_two_runs(result, [0, 1], [3, 4])


def test_reset_does_not_count_past_the_length(case):
    assert_equal(case.run(lengths=[3, 3], resets=[0, 0, 0, 1, 1]), case.run(lengths=[3, 3]))


def test_reset_at_the_first_step_cuts_off_a_carry(case):
    result = case.run(resets=[1, 0, 0, 0, 0])
    if case.reverse:
        assert_equal(result.carry, case.layer.initial_carry(N))
        case.d_carry = filled(case.carry, np.nan)
    else:
        assert_equal(result.d_carry, filled(case.carry, 0))
        case.carry = filled(case.carry, np.nan)
    spoilt = case.run(resets=[1, 0, 0, 0, 0])
    if case.reverse and isinstance(case.layer, jaxrnn.Recurrent):
        # The returned carry is `initial`, which rightly gets its gradient.
        result, spoilt = (r._replace(d_layer=r.d_layer.params) for r in (result, spoilt))
    assert_equal(spoilt, result)


@pytest.mark.parametrize(("spoilt", "clean"), [([0, 1], [2, 3, 4]), ([2, 3, 4], [0, 1])], ids=str)
def test_nan_does_not_cross_a_reset(case, spoilt, clean):
    before = case.run(resets=[0, 0, 1, 0, 0])
    case.x[:, spoilt] = case.dy[:, spoilt] = np.nan
    after = case.run(resets=[0, 0, 1, 0, 0])
    assert np.isnan(after.y[:, spoilt]).all()
    assert_equal((after.y[:, clean], after.dx[:, clean]), (before.y[:, clean], before.dx[:, clean]))


def test_nan_at_a_valid_step_stays_in_its_row(case):
    before = case.run()
    case.x[0, 2, 1] = np.nan
    after = case.run()
    assert np.isnan(after.y[0, 2]).all()
    assert_equal(row(after._replace(d_layer=None), 1), row(before._replace(d_layer=None), 1))


def test_nan_carry_of_an_empty_row_reaches_no_gradient(case):
    before = case.run(lengths=[0, 3])
    for part in jax.tree.leaves(case.carry):
        part[0] = np.nan
    after = case.run(lengths=[0, 3])
    assert_equal(after._replace(carry=None), before._replace(carry=None))


@pytest.mark.parametrize("size", [1e4, 1e30])
@stock_cells
def test_gates_saturate_without_nan(case, size):
    case.x = np.sign(case.x) * np.float32(size)
    result, expected = case.run(), case.alone(slice(T), case.carry, case.d_carry)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    assert_close((result.carry, result.y), (expected.carry, expected.y))


@stock_cells
def test_small_values_keep_their_relative_accuracy(case):
    case.x *= 1e-6
    case.carry = jax.tree.map(lambda part: part * 1e-6, case.carry)
    case.layer = jax.tree.map(lambda w: w * 1e-6 if w.ndim == 1 else w, case.layer)
    result = case.run()
    assert np.abs(result.y).max() < 1e-5
    case.assert_equals_kept_steps(result, list(range(T)))


@stock_cells
def test_no_carry_equals_a_zero_carry(name):
    layer = random_layer(name)
    x, carry, cotangents = random_inputs(layer)
    implicit = as_result(assert_matches_reference(layer, x, None, cotangents))
    explicit = as_result(reference.values_and_gradients(layer, x, filled(carry, 0), cotangents))
    assert_close(implicit, explicit._replace(d_carry=None))


def test_pieces_with_the_carry_passed_on_equal_one_call(name, reverse):
    layer = random_layer(name)
    x, carry, cotangents = random_inputs(layer, steps=10)
    resets = np.zeros((2, 10), bool)
    resets[0, [3, 7]] = resets[1, 4] = True

    def in_pieces(layer, x, carry):
        order, ys = -1 if reverse else 1, []
        for part in [slice(0, 3), slice(3, 4), slice(4, 10)][::order]:
            carry, y = layer(x[:, part], carry, resets=resets[:, part], reverse=reverse)
            ys.append(y)
        return carry, jnp.concatenate(ys[::order], axis=1)

    @jax.jit
    def run(*inputs):
        values, pullback = jax.vjp(in_pieces, *inputs)
        return {"values": values, "gradients": pullback(cotangents)}

    expected = reference.values_and_gradients(
        layer, x, carry, cotangents, resets=resets, reverse=reverse
    )
    assert_close(run(layer, x, carry), expected)


def test_bidirectional_rows_equal_each_row_alone(name):
    layer = jaxrnn.Bidirectional(random_layer(name), random_layer(name, seed=1))
    lengths = np.array([4, 5, 4, 1, 1, 1, 1, 1])
    x, carry, (d_carry, dy) = random_inputs(layer, (8,), steps=7)
    alone = [
        as_result(
            reference.values_and_gradients(
                layer, x[i, :n], row(carry, i), (row(d_carry, i), dy[i, :n])
            )
        )
        for i, n in enumerate(lengths)
    ]
    for padded in (5, 7):
        inputs = x[:, :padded], carry, (d_carry, dy[:, :padded])
        result = as_result(values_and_gradients(layer, *inputs, lengths=lengths))
        assert_close(result.d_layer, added(*(one.d_layer for one in alone)))
        for i, n in enumerate(lengths):
            own = row(result._replace(d_layer=None), i)
            assert_close(own._replace(y=own.y[:n], dx=own.dx[:n]), alone[i]._replace(d_layer=None))


def test_pullback_can_be_called_twice(name):
    layer = random_layer(name)
    x, carry, cotangents = random_inputs(layer)
    _, pullback = jax.jit(lambda *inputs: jax.vjp(type(layer).__call__, *inputs))(layer, x, carry)
    expected = reference.values_and_gradients(layer, x, carry, cotangents)["gradients"]
    first = pullback(cotangents)
    assert_close(first, expected)
    assert_equal(pullback(cotangents), first)


@stock_cells
def test_seventy_thousand_steps(name):
    """Episodes of 10 steps: the reference can take them as a batch."""
    layer = random_layer(name, hidden_size=4)
    x, carry, (_, dy) = random_inputs(layer, (7_000,), steps=10)
    zero = filled(carry, 0)
    expected = as_result(reference.values_and_gradients(layer, x, None, (zero, dy)))
    x, dy, expected_y, expected_dx = (
        array.reshape(70_000, -1) for array in (x, dy, expected.y, expected.dx)
    )
    resets = np.arange(70_000) % 10 == 0
    result = as_result(values_and_gradients(layer, x, None, (row(zero, 0), dy), resets=resets))
    last = row(expected.carry, -1)
    assert_close(result, expected._replace(carry=last, y=expected_y, dx=expected_dx))
