"""Stack, Bidirectional and Reversed."""

import jax
import numpy as np
import pytest
import reference
from support import (
    assert_close,
    assert_equal,
    assert_matches_reference,
    random_inputs,
    random_layer,
    values_and_gradients,
)

from jaxrnn import Bidirectional, Reversed, SimpleRNN, Stack

LENGTHS = np.array([5, 3])
KEY = jax.random.key(0)


def pair(name, input_size, seed, **options):
    directions = (random_layer(name, input_size, seed=seed + i) for i in range(2))
    return Bidirectional(*directions, **options)


def tower(seed):
    return Stack([random_layer("lstm", seed=seed), random_layer("gru", 6, 4, seed=seed + 1)])


LAYERS = {
    "stack_of_bidirectional": lambda: Stack(
        [pair("lstm", 3, 0), pair("gru", 12, 2), pair("rnn_tanh", 12, 4)]
    ),
    "bidirectional_of_stacks": lambda: Bidirectional(tower(0), tower(2)),
    "sum": lambda: pair("gru", 3, 0, merge="sum"),
    "unequal_directions": lambda: Bidirectional(random_layer("gru", 3, 7), random_layer("lstm")),
    "reversed_bidirectional": lambda: Reversed(pair("gru", 3, 0)),
    "alternating": lambda: Stack([Reversed(random_layer("gru")), random_layer("gru", 6)]),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_matches_reference(name, reverse):
    layer = LAYERS[name]()
    resets = np.array([[0, 0, 0, 1, 0], [0, 0, 0, 0, 1]], bool)
    mask = np.array([[1, 0, 1, 1, 1], [1, 1, 1, 1, 1]], bool)
    options = {"lengths": LENGTHS, "mask": mask, "resets": resets, "reverse": reverse}
    assert_matches_reference(layer, *random_inputs(layer), **options)


def test_reverse_equals_running_the_flipped_sequence():
    layer = random_layer("gru")
    x, h, _ = random_inputs(layer)
    final, y = reference.run(layer, x[:, ::-1], h)
    assert_close(layer(x, h, reverse=True), (final, y[:, ::-1]))
    assert_close(Reversed(layer)(x, h), (final, y[:, ::-1]))
    assert_equal(Reversed(layer)(x, h, reverse=True), layer(x, h))


@pytest.mark.parametrize("name", ["stack_of_bidirectional", "bidirectional_of_stacks"])
def test_output_joins_the_last_step_of_each_direction(name):
    layer = LAYERS[name]()
    carry, y = reference.run(layer, random_inputs(layer)[0], lengths=LENGTHS)
    forward, backward = np.split(y, 2, axis=-1)
    expected = np.concatenate([forward[[0, 1], LENGTHS - 1], backward[:, 0]], axis=-1)
    assert_close(layer.output(carry), expected)


def test_output_of_other_layers():
    c, h, other = np.random.default_rng(0).standard_normal((3, 2, 6), np.float32)
    lstm, gru = random_layer("lstm", 6), random_layer("gru", 6)
    assert_equal(lstm.output((c, h)), h)
    assert_equal(Reversed(gru).output(h), h)
    assert_equal(Stack([lstm, gru]).output((None, h)), h)
    assert_equal(Bidirectional(lstm, gru, merge="sum").output(((c, h), other)), h + other)


def passing_stack(depth, dropout):
    """Layers that pass x on as it is, so that y shows the dropout."""
    passing = SimpleRNN(np.eye(16), np.zeros((16, 16)), activation="identity")
    return Stack([passing] * depth, dropout=dropout)


ONES = np.ones((20, 25, 16), np.float32)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_dropout_is_inverted_and_only_between_layers(depth):
    y = np.asarray(passing_stack(depth, 0.25)(ONES, key=KEY)[1])
    kept = 0.75 ** (depth - 1)
    np.testing.assert_allclose(y[y != 0], 1 / kept, rtol=1e-6)
    assert (y != 0).mean() == pytest.approx(kept, abs=0.02)


def test_key_decides_the_dropout_of_each_step_and_row():
    stack = passing_stack(2, 0.25)
    y, again, other = (stack(ONES, key=key)[1] for key in (KEY, KEY, jax.random.key(1)))
    assert_equal(again, y)
    assert not any(map(np.array_equal, (y, y[0], y[:, 0]), (other, y[1], y[:, 1])))


def test_directions_get_their_own_dropout():
    stack = passing_stack(2, 0.25)
    forward, backward = np.split(Bidirectional(stack, stack)(ONES, key=KEY)[1], 2, axis=-1)
    assert np.mean(forward != backward) == pytest.approx(2 * 0.25 * 0.75, abs=0.02)


def test_step_has_dropout():
    _, y = passing_stack(2, 0.25).step(None, ONES, key=KEY)
    assert np.mean(y == 0) == pytest.approx(0.25, abs=0.02)


def test_gradient_goes_through_the_same_dropout():
    stack = passing_stack(2, 0.25)
    found = values_and_gradients(stack, ONES, None, (stack.initial_carry(20), ONES), key=KEY)
    assert_close(found["gradients"][1], found["values"][1])


@pytest.mark.parametrize(("dropout", "key"), [(0.5, None), (0.0, KEY)], ids=["no_key", "no_rate"])
def test_gradients_with_dropout_switched_off(dropout, key):
    layer = Stack(tower(0).layers, dropout=dropout)
    inputs = random_inputs(layer)
    expected = reference.values_and_gradients(layer, *inputs)
    assert_close(values_and_gradients(layer, *inputs, key=key), expected)
