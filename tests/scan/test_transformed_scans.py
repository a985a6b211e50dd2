"""A scan stays fused under JAX's transformations."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from scan_support import assert_close, check, insist, loss_of, normal, with_gradient
from test_scan import K, N, T, gated, problem

import jaxrnn


def jvp(fun):
    return lambda arrays: jax.jvp(fun, (arrays,), (jax.tree.map(jnp.cos, arrays),))


def gradient(fun):
    return jax.grad(loss_of(fun))


def mapped(axes):
    """`vmap` over three versions of the arrays for which `axes` has an axis."""

    def transform(fun):
        def run(arrays):
            pairs = zip(arrays, axes, strict=True)
            stacked = [x if i is None else jnp.stack([x, x / 2, -x], i) for x, i in pairs]
            return jax.vmap(fun, (axes,))(stacked)

        return run

    return transform


SEEDS, INPUTS = [0, 1, 0, None, None], [None, None, None, None, 2]
TRANSFORMS = {
    "jvp": jvp,
    "jvp of grad": lambda f: jvp(gradient(f)),
    "grad of grad": lambda f: gradient(gradient(f)),
    "grad of jvp": lambda f: gradient(jvp(f)),
    "grad of jit": lambda f: gradient(jax.jit(f)),
    "grad of checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "grad of one weight": lambda f: lambda a: gradient(lambda w: f([w, *a[1:]]))(a[0]),
    "jacfwd": lambda f: lambda a: jax.jacfwd(lambda b: f([*a[:2], b, *a[3:]])[0])(a[2]),
    "jacrev": lambda f: jax.jacrev(lambda a: f(a)[0].sum(1)),
    "grad of vmap over weights": lambda f: with_gradient(mapped(SEEDS)(f)),
    "vmap over weights of grad": lambda f: mapped(SEEDS)(gradient(f)),
    "grad of vmap over inputs": lambda f: with_gradient(mapped(INPUTS)(f)),
    "vmap over inputs of grad": lambda f: mapped(INPUTS)(gradient(f)),
    "vmap of vmap": lambda f: with_gradient(mapped(SEEDS)(mapped(INPUTS)(f))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformation_outside_fuse(name):
    check(gated, problem(), transform=TRANSFORMS[name])


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformation_inside_fuse(name):
    check(TRANSFORMS[name](gated), problem(), transform=lambda fun: fun)


@jax.custom_vjp
def spike(x):
    return (x > 0).astype(x.dtype)


spike.defvjp(lambda x: (spike(x), x), lambda x, g: (g / (1 + 5 * jnp.abs(x)) ** 2,))


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda x, dx: (jnp.round(*x), *dx))


@pytest.mark.parametrize(
    "function", [spike, straight_through, jax.nn.relu, lax.stop_gradient, jax.checkpoint(jnp.sin)]
)
def test_derivative_rules_inside_the_step_are_kept(function):
    def run(arrays):
        weights, v, xs = arrays
        return lax.scan(lambda v, x: (v / 2 + function(v) @ weights + x, function(v)), v, xs)

    weights, xs = normal(0, (K, K), (T, N, K))
    with jax.enable_x64():  # The first state sits on ReLU's kink.
        check(run, [x.astype(float) for x in (weights, jnp.zeros((N, K)), xs)])


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
def test_scans_inside_derivative_rules_are_fused(kind):
    if kind == "vjp":
        fun = jax.custom_vjp(lambda a: gated(a))
        fun.defvjp(
            lambda a: (gated(a), a), lambda a, g: jax.vjp(gated, a)[1](jax.tree.map(jnp.sin, g))
        )
    else:
        fun = jax.custom_jvp(lambda a: gated(a))
        fun.defjvp(lambda a, da: jax.jvp(gated, a, jax.tree.map(lambda x: x / 2, da)))
    check(fun, problem())
    check(fun, problem(), transform=lambda f: with_gradient(mapped(INPUTS)(f)))


def test_results_that_nobody_uses_are_not_computed():
    lowered = jax.jit(lambda a: insist(gated)(a)[0]).lower(problem()).as_text()
    (call,) = (line for line in lowered.splitlines() if "@jaxrnn_scan" in line)
    assert call.endswith(f"-> tensor<1x1x{N}x{K}xf32>")


def test_gradient_saves_less_than_lax_scans():
    def run(arrays):
        step = lambda h, x: (jax.nn.silu(jax.nn.standardize(h @ arrays[0] + x)) * h, None)  # noqa: E731
        return lax.scan(step, arrays[1], arrays[2])

    def scratch(fun):
        lowered = jax.jit(fun).lower(normal(0, (K, K), (N, K), (500, N, K)))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    plain = scratch(gradient(run))
    assert scratch(gradient(insist(run))) < 0.7 * plain
    assert scratch(insist(gradient(run))) < 0.7 * plain


def test_collective_over_a_mapped_axis():
    def run(arrays):
        def step(h, x):
            h = jnp.tanh(h @ arrays[0] + x)
            return h, lax.pmean(h, "members")

        return lax.scan(step, arrays[1], arrays[2])

    def members(fun):
        return with_gradient(jax.vmap(fun, ([None, 0, 1],), axis_name="members"))

    check(run, normal(0, (K, K), (N, K), (T, N, K)), transform=members)


@pytest.mark.parametrize("symbolic", [False, True])
def test_export_with_a_gradient(symbolic):
    arrays = problem()
    specs = arrays
    if symbolic:
        specs = jax.export.symbolic_args_specs(arrays, [None, None, None, "n, _", "t, n, _"])
    total = lambda f: lambda a: jnp.sin(f(a)[1]).sum()  # noqa: E731
    export = jax.export.export(
        jax.jit(total(insist(gated))), disabled_checks=jaxrnn.export_checks()
    )
    loaded = jax.export.deserialize(export(specs).serialize(vjp_order=1))
    assert "@jaxrnn_scan" in loaded.mlir_module() and "while" not in loaded.vjp().mlir_module()
    arrays = problem(rows=3) if symbolic else arrays
    assert_close(jax.value_and_grad(loaded.call)(arrays), jax.value_and_grad(total(gated))(arrays))


def test_other_platforms_get_lax_scan_in_silence():
    def unfusable(arrays):
        return jaxrnn.scan(lambda h, x: (jnp.sort(h), x), arrays[3], arrays[4])

    for fun in [jaxrnn.fuse(gated), unfusable, jaxrnn.fuse(lambda a: a[0] + 1)]:
        module = jax.export.export(jax.jit(fun), platforms=["tpu"])(problem()).mlir_module()
        assert "custom_call" not in module
    with pytest.raises(ValueError, match="none for tpu"):
        jax.export.export(jax.jit(insist(gated)), platforms=["tpu"])(problem())
