"""The two directions of a `Bidirectional` as one call of the kernels."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_paths import taking
from support import CELL_KINDS, assert_close, assert_equal, random_layer, random_like

import jaxrnn
from jaxrnn._runtime import override

N, T, C, K = 2, 5, 3, 6
X = random_like(jax.ShapeDtypeStruct((N, T, C), np.float32))
RAGGED = {
    "lengths": np.array([5, 3]),
    "mask": np.arange(N * T).reshape(N, T) % 4 != 1,
    "resets": np.arange(N * T).reshape(N, T) % 3 == 2,
}
SIDE_BY_SIDE = "side by side"

two_threads = pytest.mark.skipif(jaxrnn.info()["threads"] < 2, reason="needs two threads")


def both(forward="lstm", backward=None, size=K, merge="concat", **options):
    names = forward, backward or forward
    layers = (random_layer(name, C, size, seed=i, **options) for i, name in enumerate(names))
    return jaxrnn.Bidirectional(*layers, merge=merge)


def targets(function, *arguments, platforms=("cpu",)):
    """Each custom call's handler, with the results that it is asked for."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=platforms).as_text()
    calls = re.findall(r"custom_call @jaxrnn_(\w+)_v\d+(.*)", text)
    return [(name, *re.findall(r'results = "([\w,]*)"', rest)) for name, rest in calls]


def in_turn(layer, x, carry=(None, None), reverse=False, **options):
    ahead = layer.forward(x, carry[0], reverse=reverse, **options)
    back = layer.backward(x, carry[1], reverse=not reverse, **options)
    return (ahead[0], back[0]), layer._merged(ahead[1], back[1])


def assert_same_bits_side_by_side(layer, x, carry=(None, None), **options):
    expected = jax.block_until_ready(in_turn(layer, x, carry, **options))
    with override(use_all_threads=True), taking(SIDE_BY_SIDE):
        assert_equal(layer(x, carry, **options), expected)
    with override(max_threads=1), taking(never=[SIDE_BY_SIDE]):
        assert_equal(layer(x, carry, **options), expected)


@two_threads
@pytest.mark.parametrize("name", CELL_KINDS)
def test_every_cell_gives_the_bits_of_two_calls(name):
    layer = both(name)
    assert_same_bits_side_by_side(layer, X, random_like(layer.initial_carry(N)), **RAGGED)


@two_threads
@pytest.mark.parametrize("merge", ["concat", "sum", "mean", "product"])
@pytest.mark.parametrize("convert", [jaxrnn.pack, jaxrnn.quantize])
def test_packed_and_int8_layers_give_the_bits_of_two_calls(convert, merge):
    assert_same_bits_side_by_side(convert(both(merge=merge)), X, **RAGGED)


@two_threads
def test_the_directions_may_differ_in_cell_size_and_type():
    forward = jaxrnn.quantize(random_layer("gru", C, 7))
    backward = random_layer("lstm_projection", C, K, jnp.bfloat16)
    layer = jaxrnn.Bidirectional(forward, backward)
    assert_same_bits_side_by_side(layer, X.astype(jnp.bfloat16), reverse=True)


@two_threads
@pytest.mark.parametrize("batch", [(), (2, 4)])
def test_any_batch_shape_with_one_carry_for_all_rows(batch):
    layer, x = both(), random_like(jax.ShapeDtypeStruct((T, *batch, C), np.float32))
    assert_same_bits_side_by_side(layer, x, random_like(layer.initial_carry(())), time_major=True)


@two_threads
@pytest.mark.parametrize(
    "rows, steps, sizes, pays",
    [
        (1, 100, (128, 128), True),
        (1, 2, (16, 16), False),
        (1, 100, (128, 16), False),
        (1024, 30, (64, 64), False),
    ],
)
def test_it_is_chosen_for_few_rows_and_calls_of_like_length(rows, steps, sizes, pays):
    layer = jaxrnn.Bidirectional(*(random_layer("lstm", C, size) for size in sizes))
    with taking(SIDE_BY_SIDE) if pays else taking(never=[SIDE_BY_SIDE]):
        jax.block_until_ready(layer(np.ones((rows, steps, C), np.float32)))


def test_results_that_nobody_reads_are_left_out():
    layer = both("gru", "lstm")
    assert targets(lambda x: layer(x), X) == [("fwd_pair", "y,h", "y,c,h")]
    assert targets(lambda x: layer(x)[0], X) == [("fwd_pair", "h", "c,h")]
    assert targets(lambda x: layer(x, return_sequences=False), X) == [("fwd_pair", "h", "c,h")]
    assert targets(lambda x: layer(x)[0][1], X) == [("fwd", "c,h")]
    assert_equal(jax.jit(lambda x: layer(x)[0][1])(X), layer.backward(X, reverse=True)[0])


@pytest.mark.parametrize(
    "names, options, expected",
    [
        (("lstm", "gru_all_options"), {}, {"fwd", "scan"}),
        (("gru_all_options", "lstm"), {}, {"fwd", "scan"}),
        (("mgu", "lstm"), {}, {"fwd", "scan"}),
        (("gru", "gru"), {"checkpoint_every": 2}, {"fwd"}),
        (("gru", "gru"), {"implementation": "xla"}, set()),
    ],
)
def test_other_layers_and_arguments_run_in_turn(names, options, expected):
    layer, options = both(*names), {"implementation": "ffi"} | options
    assert {name for name, *_ in targets(lambda x: layer(x, **options), X)} == expected
    assert_close(layer(X, **options), in_turn(layer, X, **options))


def test_other_platforms_get_plain_jax_or_the_error():
    layer = both()
    assert targets(lambda x: layer(x), X, platforms=("tpu",)) == []
    with pytest.raises(ValueError, match="there are none for tpu"):
        targets(lambda x: layer(x, implementation="ffi"), X, platforms=("tpu",))


def test_gradients_reach_one_direction_beside_a_frozen_one():
    frozen, trained = jaxrnn.quantize(random_layer("gru")), random_layer("lstm")

    def loss(trained):
        return jaxrnn.Bidirectional(frozen, trained)(X)[1].sum()

    expected = jax.grad(lambda trained: trained(X, reverse=True)[1].sum())(trained)
    assert_equal(jax.grad(loss)(trained), expected)


def test_vmap_may_map_one_direction_only():
    forward, others = random_layer("gru"), [random_layer("gru", seed=seed) for seed in (1, 2)]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *others)
    ys = jax.vmap(lambda backward: jaxrnn.Bidirectional(forward, backward)(X)[1])(stacked)
    assert_equal(list(ys), [jaxrnn.Bidirectional(forward, other)(X)[1] for other in others])


@two_threads
def test_an_exported_pair_takes_any_size():
    layer, shape = both(), jax.export.symbolic_shape(f"n, t, {C}")
    export = jax.export.export(
        jax.jit(lambda x: layer(x)),
        platforms=("cpu", "tpu"),
        disabled_checks=jaxrnn.export_checks(),
    )
    loaded = jax.export.deserialize(export(jax.ShapeDtypeStruct(shape, X.dtype)).serialize())
    with override(use_all_threads=True), taking(SIDE_BY_SIDE):
        actual = jax.block_until_ready(loaded.call(X))
    assert_equal(actual, in_turn(layer, X))
