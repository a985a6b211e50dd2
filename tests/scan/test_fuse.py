"""`fuse` finds the scans in a program, and says so when it cannot fuse them."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scan_support import (
    assert_close,
    assert_fused,
    check,
    normal,
    programs_and_loops,
    with_gradient,
)
from test_scan import K, N, T, gated, problem

import jaxrnn


def gradient(fun):
    return jax.grad(lambda arrays: jnp.sin(fun(arrays)[0]).sum())


def sorting(arrays, scan=lax.scan, **options):
    def step(h, x):
        return jnp.sort(h + x.sum(-1, keepdims=True)), h

    return scan(step, arrays[3], arrays[4], **options)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def test_with_and_without_parentheses():
    for fused in [jaxrnn.fuse(gated), jaxrnn.fuse()(gated), jaxrnn.fuse(jaxrnn.fuse(gated))]:
        assert_fused(fused, problem())
        assert fused.__name__ == "gated"


def test_other_arguments_and_results_pass_through():
    @jaxrnn.fuse
    def run(arrays, mode, /, steps, *, fun, implementation):
        assert (mode, steps, implementation) == ("last", 3, {1: None})
        return fun([*arrays[:4], arrays[4][:steps]])[0], mode, 7

    arrays = problem()
    h, *others = run(arrays, "last", steps=3, fun=gated, implementation={1: None})
    assert others == ["last", 7]
    assert_close(h, gated([*arrays[:4], arrays[4][:3]])[0])


def epochs(arrays):
    def update(weights, scale):
        loss = lambda w: gated([*w, arrays[3], jnp.tile(arrays[4], (40, 1, 1)) * scale])[0].sum()  # noqa: E731
        return jax.tree.map(lambda w, g: w - g / 100, weights, jax.grad(loss)(weights)), None

    return lax.scan(update, arrays[:3], jnp.array([1.0, 0.5]))[0]


def repeated(arrays):
    again = lambda state: (state[0] + 1, gated([*arrays[:3], state[1], arrays[4]])[0])  # noqa: E731
    return lax.while_loop(lambda state: state[0] < 2, again, (0, arrays[3]))


@pytest.mark.parametrize(
    ("fun", "expected"),
    [
        (jax.jit(gated), (1, 0)),
        (jax.checkpoint(gated), (1, 0)),
        (lambda a: lax.cond(a[0].sum() > 0, gated, lambda a: gated(a, reverse=True), a), (2, 0)),
        (lambda a: lax.fori_loop(0, 5, lambda i, h: jnp.tanh(h @ a[1][:, :K] + i), a[3]), (1, 0)),
        (repeated, (1, 1)),
        (epochs, (2, 1)),
    ],
)
def test_finds_scans_at_any_depth(fun, expected):
    assert programs_and_loops(jaxrnn.fuse(fun), problem()) == expected
    assert_close(jaxrnn.fuse(fun)(problem()), fun(problem()))


def test_inner_scan_and_cond_become_part_of_the_step():
    def run(arrays):
        layers, h, xs = arrays

        def step(carry, x):
            h, _ = lax.scan(lambda h, w: (jnp.tanh(h @ w / 4 + x), None), carry[0], layers)
            h = lax.cond(carry[1] % 2 == 0, jnp.sin, lambda h: h / 2, h)
            return (h, carry[1] + 1), h

        return lax.scan(step, (h, 0), xs)

    arrays = normal(0, (3, K, K), (N, K), (T, N, K))
    assert [record.fused for record in jaxrnn.explain(run, arrays)] == [True, True]
    check(run, arrays)


def test_side_effects_keep_their_order():
    seen = []

    def note(label, value):
        jax.debug.callback(lambda _: seen.append(label), value, ordered=True)

    @jax.jit
    @jaxrnn.fuse
    def run(arrays):
        note("first", arrays[0])
        lax.scan(lambda c, x: (c, note("step", x)), 0, jnp.arange(2))
        note("last", jax.grad(lambda a: gated(a)[0].sum())(arrays)[0])

    run(problem())
    jax.effects_barrier()
    assert seen == ["first", "step", "step", "last"]
    assert programs_and_loops(run, problem()) == (2, 1)


@pytest.mark.parametrize(
    "transform", [lambda f: f, jax.jit, gradient, lambda f: jax.jit(gradient(f))]
)
def test_fallback_is_right_and_warns_once_at_the_users_line(transform):
    with pytest.warns(jaxrnn.FallbackWarning) as caught:
        actual = transform(lambda a: sorting(a, jaxrnn.scan))(problem())
    (warning,) = caught
    assert f"`sort` at {line_of(sorting, 'jnp.sort')}" in str(warning.message)
    assert f"{warning.filename}:{warning.lineno}" == line_of(sorting, "return scan")
    assert_close(actual, transform(sorting)(problem()))


@pytest.mark.parametrize(("fun", "reason"), [(sorting, "`sort`"), (lambda a: a[0] + 1, "no scan")])
def test_fuse_that_fuses_nothing_says_so(fun, reason):
    with pytest.warns(jaxrnn.FallbackWarning, match=reason) as caught:
        jax.jit(jaxrnn.fuse(fun))(problem())
    assert len(caught) == 1
    with pytest.raises(ValueError, match=reason):
        jaxrnn.fuse(fun, implementation="ffi")(problem())


def test_fuse_is_silent_if_something_is_fused():
    both = jaxrnn.fuse(lambda a: (gated(a), sorting(a)), implementation="ffi")
    assert programs_and_loops(with_gradient(both), problem())[0] == 3


def test_xla_fuses_nothing_even_inside_fuse():
    left = lambda a: gated(a, jaxrnn.scan, implementation="xla")  # noqa: E731
    assert programs_and_loops(left, problem()) == (0, 1)
    assert programs_and_loops(jaxrnn.fuse(gated, implementation="xla"), problem()) == (0, 1)
    assert programs_and_loops(jaxrnn.fuse(lambda a: (left(a), gated(a))), problem()) == (1, 1)


def test_bad_arguments():
    with pytest.raises(ValueError, match="implementation must be"):
        gated(problem(), jaxrnn.scan, implementation="cpu")
    with pytest.raises(TypeError, match="takes a function"):
        jaxrnn.fuse("ffi")
    with pytest.raises(ValueError, match="`sort`"):
        sorting(problem(), jaxrnn.scan, implementation="ffi")


def test_explain_lists_each_scan_and_runs_nothing():
    def both(arrays):
        jax.debug.callback(pytest.fail, "it ran")
        return gated(arrays), sorting(arrays)

    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in problem()]
    first, second = report = jaxrnn.explain(both, shapes)
    assert (first.fused, first.reason, second.fused) == (True, None, False)
    assert second.location == line_of(sorting, "return scan")
    assert second.reason == f"`sort` at {line_of(sorting, 'jnp.sort')} is not supported"
    assert report == jaxrnn.explain(jaxrnn.fuse(both), problem())
    assert [line.split()[1] for line in str(report).splitlines()] == ["fused", "yes", "no"]


def test_step_that_mixes_rows_names_the_operation():
    def run(weights, h, xs):
        return lax.scan(lambda h, x: (jnp.tanh((h - h.mean(0)[None]) @ weights + x), h), h, xs)

    (record,) = jaxrnn.explain(run, *normal(0, (K, K), (K, K), (K, K, K)))
    assert record.reason == f"`reduce_sum` at {line_of(run, 'mean')} mixes the rows of the batch"


def test_step_that_xla_runs_faster_is_left_to_it_until_vmap_makes_it_large():
    average = lambda xs: jaxrnn.scan(lambda m, x: (0.9 * m + x, m), 0.0, xs)  # noqa: E731
    assert programs_and_loops(average, jnp.ones(10_000)) == (0, 1)
    assert "XLA" in jaxrnn.explain(average, jnp.ones(10_000))[0].reason
    with pytest.warns(jaxrnn.FallbackWarning, match="XLA"):
        jaxrnn.fuse(average)(jnp.ones(10_000))
    cell = lambda w, xs: lax.scan(lambda h, x: (jnp.tanh(w @ h + x), h), xs[0], xs)  # noqa: E731
    assert_fused(jax.vmap(jaxrnn.fuse(cell), (None, 0)), jnp.eye(8), jnp.ones((16, 10_000, 8)))


def test_branch_that_the_engine_cannot_run_is_not_run_unless_it_is_taken():
    def fail(x):
        return jax.pure_callback(lambda _: 1 / 0, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    def run(arrays):
        def step(h, x):
            x = lax.cond(x.sum() > 1e9, fail, jnp.sin, x)
            y = jax.pure_callback(np.cos, jax.ShapeDtypeStruct(h.shape, h.dtype), h)
            return jnp.tanh(h @ arrays[0] + x), y

        return lax.scan(step, arrays[1], arrays[2])

    arrays = normal(0, (K, K), (N, K), (T, N, K))
    assert programs_and_loops(jaxrnn.fuse(run), arrays)[0] == 1
    assert_close(jax.jit(jaxrnn.fuse(run))(arrays), run(arrays))


@pytest.mark.parametrize("generator", ["rbg", "unsafe_rbg"])
def test_other_generators_give_the_same_numbers(generator):
    def run(keys):
        step = lambda h, key: (jnp.tanh(h + jax.random.normal(key, h.shape)), h)  # noqa: E731
        return lax.scan(step, jnp.zeros((N, K)), keys)

    keys = jax.random.split(jax.random.key(0, impl=generator), T)
    assert_close(jaxrnn.fuse(run, implementation="ffi")(keys), run(keys))


def test_steps_past_the_limits_fall_back():
    def long(h):
        for _ in range(2100):
            h = jnp.sin(h)
        return h

    deep = jnp.sin
    for _ in range(40):
        deep = jax.jit(lambda h, inner=deep: inner(h) + 1)
    for function, reason in [(long, "past 2000 operations"), (deep, "more than 32 calls")]:
        run = lambda h, f=function: lax.scan(lambda h, _: (f(h), None), h, length=3)  # noqa: E731
        assert reason in jaxrnn.explain(run, np.ones((N, K), np.float32))[0].reason
