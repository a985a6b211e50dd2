"""`vmap` equals a Python loop, and keeps each pass one call."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from support import assert_close, engine_cells, random_inputs, random_like
from transformation_support import (
    LAYERS,
    call,
    kernel_shapes,
    loss,
    make_layer,
    operations,
    ragged,
    stack,
)

import jaxrnn

ARGUMENTS = ("layer", "x", "carry", "options", "cotangents")
SUBSETS = [names for n in range(1, 6) for names in itertools.combinations(ARGUMENTS, n)]


def example(name, seed, time_major=False):
    layer = make_layer(name, seed=seed)
    x, carry, cotangents = random_inputs(layer, seed=seed, time_major=time_major)
    options = {} if carry is None else ragged((2,), seed=seed, time_major=time_major)
    return dict(zip(ARGUMENTS, (layer, x, carry, options, cotangents), strict=True))


def differentiated(arguments, implementation="ffi", **static):
    layer, x, carry, options, cotangents = (arguments[name] for name in ARGUMENTS)
    values, pullback = jax.vjp(
        lambda *inputs: call(*inputs, options | static, implementation), layer, x, carry
    )
    return {"values": values, "gradients": pullback(cotangents)}


def expected_of(arguments, **static):
    layer, x, carry, options, cotangents = (arguments[name] for name in ARGUMENTS)
    return reference.values_and_gradients(layer, x, carry, cotangents, **options, **static)


def only(arguments, names):
    return {name: arguments[name] for name in names}


def check_vmap(name, mapped, axis=0, implementation="ffi", **static):
    shared = example(name, 9, "time_major" in static)
    own = [only(example(name, seed, "time_major" in static), mapped) for seed in range(3)]
    function = jax.vmap(lambda part: differentiated(shared | part, implementation, **static), axis)
    expected = stack([expected_of(shared | part, **static) for part in own])
    assert_close(jax.jit(function)(stack(own, axis)), expected)


@pytest.mark.parametrize("mapped", SUBSETS, ids="+".join)
def test_every_subset_of_arguments(mapped):
    check_vmap("lstm", mapped)


@pytest.mark.parametrize("name", [*LAYERS, *engine_cells("augru")])
@pytest.mark.parametrize("mapped", [ARGUMENTS[:1], ARGUMENTS[1:]], ids=["ensemble", "examples"])
def test_every_layer_on_the_last_axis(name, mapped):
    check_vmap(name, mapped, axis=-1)


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@pytest.mark.parametrize("mapped", [ARGUMENTS, ARGUMENTS[1:], ("options",)], ids="+".join)
def test_time_major_and_reversed_on_a_middle_axis(mapped, implementation):
    check_vmap("gru", mapped, 1, implementation, time_major=True, reverse=True)


@pytest.mark.parametrize(
    ("outer", "inner"),
    [*itertools.permutations(["layer", "x", "carry"], 2), ("cotangents", "layer")],
)
def test_nested(outer, inner):
    shared = example("gru", 9)
    outers = [only(example("gru", seed), [outer]) for seed in range(3)]
    inners = [only(example("gru", seed), [inner]) for seed in range(3, 7)]

    def row(a):
        return jax.vmap(lambda b: differentiated(shared | a | b))(stack(inners))

    expected = stack([stack([expected_of(shared | a | b) for b in inners]) for a in outers])
    assert_close(jax.jit(jax.vmap(row))(stack(outers)), expected)


def test_gradient_of_nested_maps_over_single_weights():
    layer = make_layer("gru")
    x = random_inputs(layer)[0]
    kernels, biases = random_like((stack([layer.kernel] * 2), stack([layer.bias] * 4)))

    def total(recurrent_kernel, kernels, biases, implementation):
        def one(kernel, bias):
            return loss(jaxrnn.GRU(kernel, recurrent_kernel, bias), x, None, None, implementation)

        return jnp.cos(jax.vmap(jax.vmap(one, (None, 0)), (0, None))(kernels, biases)).sum()

    gradient = jax.jit(jax.grad(total, (0, 1, 2)), static_argnums=3)
    assert_close(*(gradient(layer.recurrent_kernel, kernels, biases, i) for i in ("ffi", "xla")))


@pytest.mark.parametrize("name", ["lstm", "dense_tanh", "composite"])
def test_jacrev_equals_a_loop_of_pullbacks(name):
    arguments = example(name, 0)
    layer, x, carry, options, (d_carry, dy) = arguments.values()
    jacobian = jax.jacrev(lambda *inputs: call(*inputs, options)[1][0, 1], (0, 1, 2))
    rows = []
    for unit in range(layer.output_size):
        cotangents = jax.tree.map(np.zeros_like, (d_carry, dy))
        cotangents[1][0, 1, unit] = 1
        rows.append(expected_of(arguments | {"cotangents": cotangents})["gradients"])
    assert_close(jax.jit(jacobian)(layer, x, carry), stack(rows))


def test_each_example_gets_its_own_dropout():
    layer, keys = make_layer("composite"), jax.random.split(jax.random.key(0), 3)
    x = random_inputs(layer)[0]
    actual = jax.vmap(lambda key: layer(x, key=key))(keys)
    assert_close(actual, stack([layer(x, key=key) for key in keys]))


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("mapped", ["layer", "x"])
def test_a_mapped_axis_of_size(mapped, size):
    shared = example("gru", 0)
    part, expected = jax.tree.map(
        lambda leaf: leaf[None][:size], (only(shared, [mapped]), expected_of(shared))
    )
    assert_close(jax.jit(jax.vmap(lambda part: differentiated(shared | part)))(part), expected)


def compile_three_passes(function, *arguments):
    compiled = jax.jit(function).lower(*arguments).compile()
    found = operations(compiled)
    assert [found[name] for name in ("fwd", "bwd", "upd", "while")] == [1, 1, 1, 0]
    return compiled


X = np.ones((7, 2, 5, 3), np.float32)


@pytest.mark.parametrize("name", ["lstm", "dense_tanh"])
def test_grad_of_vmap_makes_one_weight_gradient(name):
    layer = make_layer(name)
    step = jax.grad(lambda layer, x: jax.vmap(loss, (None, 0))(layer, x).sum())
    compiled = compile_three_passes(step, layer, X)
    assert kernel_shapes(compiled, "fwd")[0]["kernel"] == (1, *layer.kernel.shape)
    assert kernel_shapes(compiled, "upd")[1]["kernel"] == (1, *layer.kernel.shape)
    assert_close(compiled(layer, X), jax.jit(jax.grad(loss))(layer, X))


def test_per_example_gradients_share_the_weights():
    layer = make_layer("lstm")
    compiled = compile_three_passes(jax.vmap(jax.grad(loss), (None, 0)), layer, X)
    for name in ("fwd", "bwd"):
        assert kernel_shapes(compiled, name)[0]["recurrent_kernel"] == (1, 6, 24)
    assert kernel_shapes(compiled, "upd")[1]["recurrent_kernel"] == (7, 6, 24)


def test_an_ensemble_is_one_call_for_each_pass():
    members = stack([make_layer("lstm", seed=seed) for seed in range(7)])
    compiled = compile_three_passes(jax.vmap(jax.grad(loss)), members, X)
    assert kernel_shapes(compiled, "fwd")[0]["kernel"] == (7, 3, 24)


@pytest.mark.parametrize(
    ("shape", "time_major"), [((2, 5, 3), False), ((5, 2, 3), True), ((5, 7, 2, 3), True)]
)
def test_one_device_needs_no_copy_or_transpose(shape, time_major):
    layer, x = make_layer("lstm"), np.ones(shape, np.float32)

    def step(layer, x, cotangents):
        values, pullback = jax.vjp(lambda layer, x: layer(x, time_major=time_major), layer, x)
        return values, pullback(cotangents)

    cotangents = jax.eval_shape(lambda: layer(x, time_major=time_major))
    found = operations(compile_three_passes(step, layer, x, cotangents))
    assert not found.keys() & {"copy", "transpose", "fusion"}, found


@pytest.mark.parametrize("members", [None, 0])
def test_the_tape_is_not_copied_under_grad_of_vmap(members):
    layer = make_layer("lstm") if members is None else stack([make_layer("lstm")] * len(X))
    step = jax.grad(lambda layer, x: jax.vmap(loss, (members, 0))(layer, x).sum())
    compiled = compile_three_passes(step, layer, X)
    record = kernel_shapes(compiled, "bwd")[0]["tape"][-1]
    assert not re.findall(rf",{record}\]\S* (?:copy|transpose|fusion)\(", compiled.as_text())
