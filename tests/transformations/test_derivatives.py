"""Every kind of derivative equals the same derivative of the plain JAX form."""

import jax
import jax.numpy as jnp
import pytest
import reference
from jax.flatten_util import ravel_pytree
from jax.test_util import check_grads
from support import assert_close, assert_equal, engine_cells, random_inputs, random_like
from transformation_support import LAYERS, call, loss, make_layer, operations, ragged

OPTIONS = ragged((2,), 4)


def make_inputs(name, dtype=jnp.float32):
    layer = make_layer(name, dtype)
    x, carry, _ = random_inputs(layer, steps=4)
    return layer, x, carry


def squared_norm(tree):
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree))


# Each takes a scalar function of a tree, and that tree.
TRANSFORMATIONS = {
    "jvp": lambda f, at: jax.jvp(f, (at,), (random_like(at),)),
    "linearize": lambda f, at: jax.linearize(f, at)[1](random_like(at)),
    "transposed_linearize": lambda f, at: jax.linear_transpose(jax.linearize(f, at)[1], at)(1.0),
    "jacfwd": lambda f, at: jax.jacfwd(f)(at),
    "hessian": lambda f, at: jax.hessian(lambda x: f((at[0], x, at[2])))(at[1]),
    "grad_of_grad": lambda f, at: jax.grad(lambda at: squared_norm(jax.grad(f)(at)))(at),
    "grad_of_jvp": lambda f, at: jax.grad(lambda at: jax.jvp(f, (at,), (at,))[1])(at),
    "jvp_of_jvp": lambda f, at: jax.jvp(lambda at: jax.jvp(f, (at,), (at,))[1], (at,), (at,)),
    "checkpoint": lambda f, at: jax.grad(jax.checkpoint(f))(at),
    "cond": lambda f, at: jax.grad(lambda at: jax.lax.cond(at[1].any(), f, squared_norm, at))(at),
}


def check_against_plain_jax(name, transform):
    @jax.jit
    def both(inputs):
        return [
            transform(lambda at, how=how: loss(*at, OPTIONS, how), inputs) for how in ("ffi", "xla")
        ]

    assert_close(*both(make_inputs(name)))


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("name", ["rnn_tanh", "dense_tanh", *engine_cells()])
def test_transformation_equals_that_of_plain_jax(name, transformation):
    check_against_plain_jax(name, TRANSFORMATIONS[transformation])


@pytest.mark.parametrize("name", [*LAYERS, *engine_cells()])
@pytest.mark.soak
def test_forward_over_reverse_for_every_layer(name):
    """This one goes through the plain form of all three passes, which is all that cells add."""
    check_against_plain_jax(
        name, lambda f, at: jax.jvp(jax.value_and_grad(f), (at,), (random_like(at),))
    )


@pytest.mark.parametrize("name", ["gru", "dense_tanh"])
@pytest.mark.soak
def test_second_order_finite_differences(name):
    with jax.enable_x64():
        # One array in and one out, since check_grads compiles its arithmetic for every leaf.
        flat, unravel = ravel_pytree(make_inputs(name, jnp.float64))
        function = jax.jit(lambda flat: ravel_pytree(call(*unravel(flat), OPTIONS))[0])
        check_grads(function, (flat,), order=2, modes=("fwd", "rev"))


@pytest.mark.parametrize("name", LAYERS)
def test_a_pullback_can_be_called_twice(name):
    layer = make_layer(name)
    x, carry, cotangents = random_inputs(layer)
    _, pullback = jax.vjp(call, layer, x, carry)
    first = pullback(cotangents)
    assert_equal(pullback(cotangents), first)
    assert_close(first, reference.values_and_gradients(layer, x, carry, cotangents)["gradients"])


def test_two_pullbacks_in_one_program_share_the_tape():
    layer = make_layer("lstm")
    x, carry, cotangents = random_inputs(layer)
    both = [cotangents, random_like(cotangents, 5)]
    actual = jax.jit(lambda both: list(map(jax.vjp(call, layer, x, carry)[1], both)))(both)
    expected = [reference.values_and_gradients(layer, x, carry, c)["gradients"] for c in both]
    assert_close(actual, expected)


def test_checkpoint_saves_no_tape_and_runs_the_kernels_again():
    step = jax.jit(jax.value_and_grad(jax.checkpoint(loss)))
    compiled = step.lower(*make_inputs("gru")).compile()
    assert 'results = "y,h"' in compiled.as_text()
    found = operations(compiled)
    assert [found[name] for name in ("fwd", "bwd", "upd", "while")] == [2, 1, 1, 0]


def test_gradient_through_a_scan_of_steps():
    layer = make_layer("lstm")
    x, carry, cotangents = random_inputs(layer, time_major=True)

    @jax.jit
    def gradients(*inputs):
        _, pullback = jax.vjp(lambda layer, x, carry: jax.lax.scan(layer.step, carry, x), *inputs)
        return pullback(cotangents)

    expected = reference.values_and_gradients(layer, x, carry, cotangents, time_major=True)
    assert_close(gradients(layer, x, carry), expected["gradients"])
