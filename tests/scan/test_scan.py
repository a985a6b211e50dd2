"""`jaxrnn.scan` means what `lax.scan` means."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scan_support import assert_close, assert_fused, check, insist, loss_of, normal, with_gradient

import jaxrnn
from jaxrnn import _runtime

T, N, C, K = 6, 9, 5, 20


def problem(dtype=jnp.float32, rows=N, units=K):
    shapes = [(C, 2 * units), (units, 2 * units), (1, 2 * units), (rows, units), (T, rows, C)]
    return normal(0, *shapes, dtype=dtype)


def gated(arrays, scan=lax.scan, **options):
    kernel, recurrent, bias, h, xs = arrays

    def step(h, x):
        gate, candidate = jnp.split(x @ kernel + h @ recurrent + bias, 2, -1)
        h = h + jax.nn.sigmoid(gate) * (jnp.tanh(candidate) - h)
        return h, h

    return scan(step, h, xs, **options)


@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"unroll": 4}, {"length": T}])
def test_scan_is_fused_by_default(options):
    fused = with_gradient(functools.partial(gated, scan=jaxrnn.scan, **options))
    assert_fused(fused, problem())
    assert_close(jax.jit(fused)(problem()), with_gradient(lambda a: gated(a, **options))(problem()))


def test_scan_works_without_jit():
    assert_close(
        with_gradient(lambda a: gated(a, jaxrnn.scan))(problem()), with_gradient(gated)(problem())
    )


def test_same_step_is_compiled_once_without_jit():
    weights, h, xs = normal(0, (K, K), (N, K), (T, N, K))
    step = lambda h, x: (jnp.tanh(h @ weights + x), h)  # noqa: E731
    jaxrnn.scan(step, h, xs)
    compiled = []

    def listen(event, seconds, **_):
        compiled.append("backend_compile" in event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jaxrnn.scan(step, h, xs)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not any(compiled)


def test_pytrees_without_xs():
    def run(arrays):
        def step(carry, _):
            h = jnp.tanh(carry["h"] @ arrays[0] + carry["old"][0])
            new = {"h": h, "old": (carry["h"], None), "n": carry["n"] + 2, "same": carry["same"]}
            return new, {"sum": h.sum(-1), "n": carry["n"], "constant": 1.5, "none": None}

        first = {"h": arrays[1], "old": (arrays[1] / 2, None), "n": 3, "same": arrays[0]}
        return lax.scan(step, first, length=T)

    check(run, normal(0, (K, K), (N, K)))


def test_carries_that_swap():
    def run(arrays):
        return lax.scan(lambda c, x: ((c[1], c[2], c[0] * x), c[0]), tuple(arrays[:3]), arrays[3])

    check(run, normal(0, (N, K), (N, K), (N, K), (T, N, K)))


def test_two_networks_that_never_meet_share_the_rows():
    def run(arrays):
        def step(carry, xs):
            return [
                jnp.tanh(h @ w + x) for h, w, x in zip(carry, arrays[:2], xs, strict=True)
            ], None

        return lax.scan(step, arrays[2:4], arrays[4:])

    arrays = normal(0, (K, K), (C, C), (300, K), (300, C), (T, 300, K), (T, 300, C))
    assert jaxrnn.explain(run, arrays)[0].fused
    check(run, arrays)


def test_running_loss_and_statistics_over_the_batch():
    def run(arrays):
        def step(carry, x):
            h = jnp.tanh(carry[0] @ arrays[0] + x)
            return (h, carry[1] + jnp.mean(h**2)), (h.mean(0), jnp.sort(h))

        return lax.scan(step, (arrays[1], 0.0), arrays[2])

    check(run, normal(0, (K, K), (N, K), (T, N, K)))


@pytest.mark.parametrize("length", [0, 1])
def test_shortest_scans(length):
    *rest, xs = problem()
    arrays = [*rest, xs[:length]]
    assert_close(
        with_gradient(lambda a: gated(a, jaxrnn.scan))(arrays), with_gradient(gated)(arrays)
    )


def test_empty_batch():
    assert gated(problem(rows=0), jaxrnn.scan)[1].shape == (T, 0, K)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_types_compute_in_float32(dtype):
    arrays = problem(dtype)
    assert_fused(with_gradient(insist(gated)), arrays)
    actual = jax.jit(with_gradient(insist(gated)))(arrays)
    exact = with_gradient(gated)([x.astype(jnp.float32) for x in arrays])
    assert_close(
        actual, jax.tree.map(lambda x: x.astype(dtype), exact), 2 * float(jnp.finfo(dtype).eps)
    )


@pytest.mark.parametrize("half", [jnp.bfloat16, jnp.float16])
def test_sums_of_half_types_neither_stall_nor_overflow(half):
    def run(xs):
        def step(carry, x):
            h = (carry[0] + x) / 2
            return (h, carry[1] + h.sum(dtype=half).astype(jnp.float32)), None

        return lax.scan(step, (xs[0], 0.0), xs)[0][1]

    xs = jnp.ones((3000, 8, 32), half)
    assert_fused(insist(run), xs)
    assert insist(run)(xs) == xs.size


def test_scatter_that_applies_a_function_is_not_taken_for_one_that_sets():
    def run(scan):
        step = lambda h, x: ((h + x).at[:, 3].apply(jnp.cos), None)  # noqa: E731
        return scan(step, jnp.zeros((N, K)), jnp.ones((T, N, K)))

    with pytest.warns(jaxrnn.FallbackWarning, match="scatter"):
        assert_close(run(jaxrnn.scan), run(lax.scan))


def test_float32_step_with_a_counter_of_64_bits():
    def run(arrays):
        def step(carry, x):
            h, i = carry
            return (jnp.where(i % 3 == 2, x, jnp.tanh(h @ arrays[0] + x)), i + 1), h

        return lax.scan(step, (arrays[1], 0), arrays[2])

    with jax.enable_x64():
        check(run, normal(0, (K, K), (N, K), (T, N, K)))


@pytest.mark.parametrize("rows", [1, 7, 70])
def test_same_bits_for_any_threads(rows):
    run, arrays = jax.jit(with_gradient(insist(gated))), problem(rows=rows, units=50)
    with _runtime.override(max_threads=1):
        expected = jax.tree.leaves(jax.device_get(run(arrays)))
    for split in ["rows", "columns"]:
        with _runtime.override(use_all_threads=True, split=split):
            for a, b in zip(jax.tree.leaves(run(arrays)), expected, strict=True):
                np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("every", [1, 2, 4, 6, 50])
@pytest.mark.parametrize("reverse", [False, True])
def test_checkpoint_every_changes_nothing(every, reverse):
    options = {"checkpoint_every": every, "implementation": "ffi", "reverse": reverse}
    actual = jax.jit(with_gradient(lambda a: gated(a, jaxrnn.scan, **options)))(problem())
    assert_close(actual, jax.jit(with_gradient(lambda a: gated(a, reverse=reverse)))(problem()))


def test_checkpoint_every_bounds_the_memory_of_a_gradient():
    def scratch(**options):
        loss = loss_of(lambda p, xs: gated([*p, xs], jaxrnn.scan, **options)[0])
        lowered = jax.jit(jax.grad(loss)).lower(problem()[:-1], jnp.zeros((2000, N, C)))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch(checkpoint_every=50) < scratch() / 10


@pytest.mark.parametrize("every", [0, -1, 2.5, True, "3"])
def test_bad_checkpoint_every(every):
    with pytest.raises(ValueError, match="checkpoint_every must be a positive integer"):
        gated(problem(), jaxrnn.scan, checkpoint_every=every)


@pytest.mark.parametrize("every", [None, 2])
@pytest.mark.parametrize(
    "arguments",
    [
        (lambda c, x: (c[:2], x), np.ones(3), np.ones(4)),
        (lambda c, x: c, np.ones(3), np.ones(4)),
        (lambda c, x: (c, x), 0.0, (np.ones(3), np.ones(4))),
        (lambda c, x: (c, x), 0.0, np.ones(3), 5),
        (lambda c, x: (c, x), 0.0),
        (lambda c, x: (c, x), 0.0, 1.0),
    ],
)
def test_same_errors_as_lax_scan(arguments, every):
    with pytest.raises((TypeError, ValueError)) as expected:
        lax.scan(*arguments)
    with pytest.raises(expected.type) as actual:
        jaxrnn.scan(*arguments, checkpoint_every=every)
    assert str(actual.value) == str(expected.value)


def test_debug_nans_names_the_operation():
    *rest, xs = problem()
    arrays = [*rest, jax.device_put(np.full(xs.shape, np.nan, np.float32))]
    for run in [insist(gated), jax.jit(insist(gated))]:
        with jax.debug_nans(), pytest.raises(FloatingPointError):
            run(arrays)


def test_disable_jit_runs_the_step_in_python():
    seen = []
    with jax.disable_jit():
        jaxrnn.scan(lambda c, x: (c + x, seen.append(float(x))), 0.0, jnp.arange(3.0))
    assert seen == [0, 1, 2]


def test_no_tracer_leaks():
    with jax.checking_leaks():
        assert_close(
            jax.jit(with_gradient(insist(gated)))(problem()), with_gradient(gated)(problem())
        )
