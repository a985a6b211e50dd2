"""reorder_gates, to_torch and from_flax. The comparisons with other frameworks are in peers/."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from support import (
    assert_can_be_stored,
    assert_close,
    assert_equal,
    random_inputs,
    random_layer,
    random_like,
)

from jaxrnn import Bidirectional, Reversed, Stack, cells, convert


@pytest.mark.parametrize("as_array", [np.asarray, jnp.asarray])
def test_reorder_gates_moves_blocks_of_the_last_axis(as_array):
    array = as_array([[0, 1, 10, 11, 20, 21, 30, 31]])
    moved = convert.reorder_gates(array, "iofg", "ifgo")
    assert type(moved) is type(array)
    assert moved.tolist() == [[0, 1, 20, 21, 30, 31, 10, 11]]


@pytest.mark.parametrize(
    ("shape", "source", "target", "message"),
    [
        ((6,), "zrn", "rzh", "same gates"),
        ((6,), "zzn", "znz", "each once"),
        ((6,), "", "", "same gates"),
        ((6, 4), "zrn", "rzn", r"3 gates 'zrn', got shape \(6, 4\)"),
        ((), "zrn", "rzn", r"got shape \(\)"),
    ],
)
def test_reorder_gates_refuses_what_does_not_fit(shape, source, target, message):
    with pytest.raises(ValueError, match=message):
        convert.reorder_gates(np.zeros(shape), source, target)


def both_ways(name, input_size, seed):
    return Bidirectional(*(random_layer(name, input_size, seed=seed + i) for i in range(2)))


@pytest.mark.parametrize("name", ["lstm", "lstm_projection", "gru", "rnn_relu"])
def test_round_trip_through_a_state_dict_is_exact(name):
    bottom = both_ways(name, 3, seed=0)
    layer = Stack([bottom, both_ways(name, bottom.output_size, seed=2)])
    state = convert.to_torch(layer)
    assert all(type(a) is np.ndarray and a.flags.carray for a in state.values())
    assert_equal(convert.from_torch(state, activation="relu" if "relu" in name else None), layer)


def test_to_torch_fills_in_the_biases_that_only_some_layers_have():
    bottom = dataclasses.replace(random_layer("gru"), bias=None)
    layer = Stack([bottom, random_layer("gru", 6, use_bias=False)])
    x, carry, _ = random_inputs(layer)
    assert_close(convert.from_torch(convert.to_torch(layer))(x, carry), layer(x, carry))


def test_to_torch_widens_bfloat16_which_pytorch_cannot_take_from_numpy():
    state = convert.to_torch(random_layer("gru", dtype=jnp.bfloat16, use_bias=False))
    assert [array.dtype for array in state.values()] == [np.float32] * 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda new: new("lstm_peephole"), "no peephole"),
        (lambda new: new("classic_gru"), "no reset_after=False"),
        (lambda new: new("rnn_sigmoid"), "no activation='sigmoid'"),
        (lambda new: new("rnn_leaky_relu"), "no negative_slope=0.25"),
        (lambda new: new("lstm", activation="relu"), "no activation='relu'"),
        (lambda new: new("gru", gate_activation=jnp.sin), "no gate_activation=sin"),
        (lambda new: new("lstm", output_activation="elu"), "no output_activation='elu'"),
        (lambda new: dataclasses.replace(new("rnn_tanh"), activation=jnp.sin), "no activation=sin"),
        (lambda new: dataclasses.replace(new("rnn_tanh"), activation="elu"), "no activation='elu'"),
        (lambda new: new("rnn_relu", clip=2.0), "no clip=2.0"),
        (lambda new: new("lstm", cell_clip=2.0), "no cell_clip=2.0"),
        (lambda new: new("gru", zoneout=0.1), "no zoneout=0.1"),
        (lambda new: dataclasses.replace(new("gru"), kernel=None), "no kernel=None"),
        (lambda new: Bidirectional(new("gru"), new("gru"), merge="mean"), "merge='mean'"),
        (lambda new: Bidirectional(new("gru"), new("gru"), merge="product"), "merge='product'"),
        (lambda new: cells.mgu(jax.random.key(0), 3, 6), "Got Recurrent"),
        (lambda new: Reversed(new("gru")), "Got Reversed"),
        (lambda new: Bidirectional(new("gru"), new("gru"), merge="sum"), "merge='sum'"),
        (lambda new: Bidirectional(*[Stack([new("gru"), new("gru", 6)])] * 2), "Got Stack"),
        (lambda new: Stack([new("gru"), new("lstm", 6)]), "alike, got 'GRU.*'LSTM"),
        (lambda new: Stack([new("gru"), new("gru", 6, 4)]), "hidden_size=6.*hidden_size=4"),
        (lambda new: Stack([new("rnn_tanh"), new("rnn_relu", 6)]), "tanh.*relu"),
        (lambda new: Stack([both_ways("gru", 3, 0), new("gru", 12)]), "bidirectional=False"),
        (lambda new: Stack([new("gru"), new("gru", 4)]), "level 1 must take 6 features, got 4"),
        (lambda new: jax.tree.map(lambda w: w[None], new("gru")), "kernel must have shape"),
    ],
)
def test_to_torch_refuses_what_pytorch_cannot_hold(make, message):
    with pytest.raises(ValueError, match=message):
        convert.to_torch(make(random_layer))


@pytest.mark.parametrize("function", [convert.to_torch, convert.from_keras, convert.from_equinox])
def test_an_object_of_another_kind_is_named(function):
    with pytest.raises(TypeError, match=r"got jaxrnn\.Dense"):
        function(random_layer("dense_relu"))


FLAX_CELLS = ["LSTMCell", "OptimizedLSTMCell", "GRUCell", "SimpleCell"]


def assert_scans_like(step, layer):
    x, carry, _ = random_inputs(layer, time_major=True)
    assert_close(layer(x, carry, time_major=True), jax.lax.scan(step, carry, x))


@pytest.mark.parametrize("name", FLAX_CELLS)
def test_from_flax_agrees_with_a_linen_cell(name):
    cell, key, x = getattr(linen, name)(6), jax.random.key(0), np.zeros((2, 3), np.float32)
    shapes = jax.eval_shape(lambda: cell.init(key, cell.initialize_carry(key, x.shape), x))
    variables = random_like(shapes, scale=lambda shape: 0.4)
    layer = convert.from_flax(cell, variables["params"])
    assert_scans_like(lambda carry, x: cell.apply(variables, carry, x), layer)


@pytest.mark.parametrize("name", FLAX_CELLS)
def test_from_flax_agrees_with_an_nnx_cell(name):
    graph, shapes = nnx.split(nnx.eval_shape(lambda: getattr(nnx, name)(3, 6, rngs=nnx.Rngs(0))))
    cell = nnx.merge(graph, jax.device_put(random_like(shapes, scale=lambda shape: 0.4)))
    assert_scans_like(lambda carry, x: cell(carry, x), convert.from_flax(cell))


def snake(v):
    return jnp.where(v > 1, 1.0, v) + jnp.sin(jax.nn.relu(v)) ** 2


@pytest.mark.parametrize("name", FLAX_CELLS)
@pytest.mark.parametrize("function", [snake, functools.partial(jax.nn.gelu, approximate=False)])
def test_from_flax_takes_other_activations_and_leaves_the_cell_alone(name, function):
    options = {"activation_fn": function}
    options |= {"residual": True} if name == "SimpleCell" else {"gate_fn": jax.nn.hard_sigmoid}
    graph, state = nnx.split(getattr(nnx, name)(3, 6, rngs=nnx.Rngs(0), **options))
    cell = nnx.merge(graph, jax.device_put(random_like(state, scale=lambda shape: 0.4)))
    unbound, x = getattr(linen, name)(6, **options), np.zeros((2, 3), np.float32)
    key = jax.random.key(0)
    variables = unbound.init(key, unbound.initialize_carry(key, x.shape), x)
    variables = random_like(variables, scale=lambda shape: 0.4)
    for source, step in [
        (cell, lambda carry, x: cell(carry, x)),
        (unbound.bind(variables), lambda carry, x: unbound.apply(variables, carry, x)),
    ]:
        layer = convert.from_flax(source)
        assert source.activation_fn is function
        assert_scans_like(step, layer)
        if function is not snake:
            assert_can_be_stored(layer, convert.from_flax(source))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: v - v.sum(0, keepdims=True), "uses reduce_sum"),
        (lambda v: jnp.flip(v, 0), "uses rev"),
        (lambda v: v / v.shape[0], "uses dim_as_value"),
        (lambda v: v * np.ones((1, 6)), "cannot be traced"),
        (lambda v: 1.0, "does not keep its argument's shape"),
        (functools.partial(jax.nn.softmax, axis=0), "softmax uses"),
        (linen.PReLU(), "PReLU is an object"),
    ],
)
def test_from_flax_refuses_a_function_that_may_not_be_elementwise(function, message):
    cell = nnx.GRUCell(3, 6, gate_fn=function, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match=f"gate_fn must be an elementwise function.*{message}"):
        convert.from_flax(cell)
