"""A step of the user's own as a layer."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from support import (
    READY_CELLS,
    assert_close,
    assert_equal,
    assert_matches_reference,
    random_inputs,
    random_layer,
    random_like,
)

import jaxrnn
from jaxrnn import Recurrent

X = random_like(jax.ShapeDtypeStruct((2, 5, 3), np.float32))
KEY = jax.random.key(0)


def elman(params, h, x):
    h = jnp.tanh(x @ params.kernel + h @ params.recurrent_kernel + params.bias)
    return h, h


def as_recurrent(rnn):
    return Recurrent(elman, rnn, jnp.zeros(rnn.output_size))


def test_it_has_a_place_in_every_composite():
    def model(wrap):
        a, b, c = (wrap(random_layer("rnn_tanh", n, seed=i)) for i, n in enumerate((3, 3, 12)))
        return jaxrnn.Stack([jaxrnn.Bidirectional(a, b), jaxrnn.Reversed(c)])

    layer = model(as_recurrent)
    carry, y = layer(X, lengths=[5, 2], implementation="ffi")
    assert_close((carry, y), reference.run(model(lambda rnn: rnn), X, lengths=[5, 2]))
    assert_equal(layer.output(carry), y[:, 0])
    assert (layer.input_size, layer.output_size) == (None, None)


def test_initial_gets_gradients_from_the_start_and_from_resets():
    layer = random_layer("layer_norm_gru")
    x, _, cotangents = random_inputs(layer)
    found = assert_matches_reference(layer, x, None, cotangents, resets=x[..., 0] > 0.5)
    assert found["gradients"][0].initial.all()


def test_steps_equal_a_call():
    layer, resets = random_layer("slstm"), X[..., 0] > 0.5
    carry, ys = layer.initial_carry(2), []
    for t in range(5):
        carry, y = layer.step(carry, X[:, t], resets=resets[:, t])
        ys.append(y)
    assert_close((carry, np.stack(ys, 1)), reference.run(layer, X, resets=resets))


def test_carry_and_y_may_be_any_pytrees():
    def step(_, carry, x):
        carry = {"count": carry["count"] + 1, "sum": carry["sum"] + x[..., None] * x[..., None, :]}
        return carry, {"count": carry["count"]}

    layer = Recurrent(step, None, {"count": 10, "sum": jnp.eye(3)})
    carry, y = layer(X, {"count": np.array([0, 1]), "sum": None}, lengths=[5, 2])
    assert_equal(y["count"], np.array([[1, 2, 3, 4, 5], [2, 3, 0, 0, 0]]))
    assert_close(layer.output(carry)[1], np.eye(3) + X[1, :2].T @ X[1, :2])


def test_x_may_be_tokens_and_the_carry_may_hold_a_key():
    def step(table, carry, tokens):
        key, h = carry
        return (jax.random.fold_in(key, 1), h + table[tokens[..., 0]]), h

    layer = Recurrent(step, X[0], (KEY, jnp.zeros(3)))
    (key, h), _ = layer(np.array([[4], [1], [99]]), lengths=2)
    assert key == jax.random.fold_in(jax.random.fold_in(KEY, 1), 1)
    assert_close(h, X[0, 4] + X[0, 1])


def test_padding_is_safe_for_a_step_that_divides_by_the_norm_of_x():
    def step(w, h, x):
        u = x @ w
        return (h + u / jnp.sqrt((u * u).sum(-1, keepdims=True)),) * 2

    def gradient(x, **options):
        layer = Recurrent(step, jnp.eye(3), jnp.zeros(3))
        return jax.jit(jax.grad(lambda layer: layer(x, **options)[1].sum()))(layer)

    padded = np.where(np.arange(5)[:, None] < [[[2]], [[0]]], X, np.nan)
    assert_close(gradient(padded, lengths=[2, 0]), gradient(X[0, :2]))


def test_a_step_gets_a_new_key_each_time_or_none():
    def step(_, h, x, key):
        y = x if key is None else jax.random.normal(key, x.shape)
        return h / 2 + y, y

    layer = Recurrent(step, None, jnp.zeros(3), takes_key=True)
    assert_equal(layer(X)[1], X)
    y = layer(X, key=KEY)[1]
    assert len(np.unique(y)) == X.size
    assert_equal(layer(X, key=KEY, implementation="xla")[1], y)
    assert not np.isin(layer(X, key=jax.random.key(1))[1], y).any()


def test_a_step_that_cannot_be_fused_warns_and_is_right():
    layer = Recurrent(lambda _, h, x: (jnp.sort(h + x),) * 2, None, jnp.zeros(3))
    with pytest.warns(jaxrnn.FallbackWarning, match=r"`sort`.*test_recurrent"):
        y = layer(X)[1]
    assert_close(y[:, 1], np.sort(np.sort(X[:, 0]) + X[:, 1]))


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (5, 3)])
def test_no_rows_no_steps_and_no_batch(shape):
    layer, x = random_layer("mgu"), np.ones(shape, np.float32)
    lengths = np.full(shape[:-2], 4)
    assert_close(layer(x, lengths=lengths), reference.run(layer, x, lengths=lengths))


def test_it_is_a_pytree_of_params_and_initial():
    layer = random_layer("mgu")
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(layer)]
    assert paths == [*(f".params['{n}']" for n in sorted(layer.params)), ".initial"]
    assert_equal(pickle.loads(pickle.dumps(layer)), layer)
    assert_equal(dataclasses.replace(layer, initial=jnp.ones(6)).initial_carry(2), np.ones((2, 6)))
    assert repr(layer).endswith("recurrent_kernel: float32[6,12]}, initial=float32[6])")


@pytest.mark.parametrize("name", READY_CELLS)
def test_a_new_cell_has_finite_gradients_and_uses_every_parameter(name):
    layer = getattr(jaxrnn.cells, name)(KEY, 3, 6)
    gradient = jax.jit(jax.grad(lambda layer: jnp.sin(layer(X)[1]).sum()))(layer)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert all(np.any(leaf) for leaf in gradient.params.values())


def test_slstm_equals_its_equations_without_the_stabiliser():
    layer = random_layer("slstm", heads=1)
    p = jax.tree.map(np.float64, layer.params)
    x, c, n, h = 50 * X.astype(np.float64), 0, 0, np.zeros((2, 6))
    for t in range(5):
        i, f, z, o = np.split(
            x[:, t] @ p["kernel"] + h @ p["recurrent_kernel"][0] + p["bias"], 4, 1
        )
        f, o = 1 / (1 + np.exp(-f)), 1 / (1 + np.exp(-o))
        c, n = f * c + np.exp(i) * np.tanh(z), f * n + np.exp(i)
        h = o * c / n
    zeros = np.zeros(6, np.float32)
    assert_close(layer(50 * X, (zeros, zeros, zeros - 1e3, zeros))[0][3], h)


def returning(function):
    return Recurrent(lambda _, carry, x: function(*carry, x), None, (0.0, jnp.zeros(3)))


good = returning(lambda a, b, x: ((a, b + x), x))
ERRORS = {
    r"must return a pair": lambda: returning(lambda a, b, x: b)(X),
    r"structure that it got, \(float32\[2\], .* returned \[": lambda: returning(
        lambda a, b, x: ([a, b], x)
    )(X),
    r"shape of carry\[0\].* returned float32\[2,3\]": lambda: returning(
        lambda a, b, x: ((b, b), x)
    )(X),
    r"type of carry\[1\].* returned float16": lambda: returning(
        lambda a, b, x: ((a, b.astype("float16")), x)
    )(X, lengths=[1, 2]),
    r"y_t with the batch axes \(2,\)": lambda: returning(lambda a, b, x: ((a, b), x.sum()))(X),
    r"carry must have the structure of initial": lambda: good(X, jnp.zeros((2, 3))),
    r"reset_to\[1\] must have shape \(2, 3\)": lambda: good(X, reset_to=(None, jnp.zeros(4))),
    r"carry\[0\] must be float32": lambda: good(X, (np.zeros(2, bool), None)),
    r"output needs a carry": lambda: good.output(None),
    r"step must be a hashable function": lambda: Recurrent({}, elman, 0.0),
    r"x has 3 features .* expects 4": lambda: random_layer("mgu", 4)(X),
    r"equal output sizes, got 3 .* 6": lambda: jaxrnn.Bidirectional(
        good, random_layer("gru"), merge="sum"
    )(X),
    r"layers\[0\] must give one array": lambda: jaxrnn.Stack(
        [returning(lambda a, b, x: ((a, b), a)), good]
    )(X),
}


@pytest.mark.parametrize("message", ERRORS)
def test_error(message):
    with pytest.raises((TypeError, ValueError), match=message):
        ERRORS[message]()


def test_padding_never_shows_the_step_an_input_that_no_row_has():
    def step(weights, h, x):
        return (jnp.tanh(h @ weights + jnp.log(1.5 - x.sum(-1, keepdims=True))),) * 2

    def total(weights):
        x = jax.nn.one_hot(jnp.arange(20).reshape(4, 5) % 3, 3)
        return jaxrnn.Recurrent(step, weights, jnp.zeros(16))(x, lengths=[5, 3, 2, 5])[1].sum()

    assert jnp.isfinite(jax.grad(total)(jnp.eye(16))).all()
