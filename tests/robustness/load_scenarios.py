"""Ways to crowd the kernels. test_load.py runs each in a process of its own."""

import concurrent.futures
import ctypes
import multiprocessing
import pathlib
import resource

import jax
import numpy as np
import pytest
import reference
from support import (
    CELL_KINDS,
    assert_close,
    assert_equal,
    random_inputs,
    random_layer,
    values_and_gradients,
)

import jaxrnn
from jaxrnn._runtime import override

MEBIBYTE = 2**20


def problem(cell="lstm", seed=0):
    """A layer and its inputs, with enough rows and columns to share out either way."""
    layer = random_layer(cell, 5, 70, seed=seed)
    return layer, *random_inputs(layer, (6,), 8, seed)


def train(arguments):
    return values_and_gradients(*arguments, implementation="ffi")


def with_teams():
    """Yields once for each way to split a call, which then takes all threads, however small."""
    assert jaxrnn.info()["threads"] > 1
    for split in ("rows", "columns"):
        with override(use_all_threads=True, split=split):
            yield


def assert_right_every_time(compute, expected, repeats=10):
    first = jax.device_get(compute())
    assert_close(first, expected)
    for _ in with_teams():
        for _ in range(repeats):
            assert_equal(jax.device_get(compute()), first)


def memory():
    """The bytes that the process has mapped, and those that are resident."""
    # Leaked blocks could hide in what the allocator has kept after compiling.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    pages = pathlib.Path("/proc/self/statm").read_text().split()[:2]
    return [int(count) * resource.getpagesize() for count in pages]


def growth_during(work):
    before = memory()[1]
    work()
    return memory()[1] - before


def sixteen_layers_in_one_jit():
    problems = [problem(CELL_KINDS[seed % len(CELL_KINDS)], seed) for seed in range(16)]
    together = jax.jit(lambda problems: [train(one) for one in problems])
    expected = [reference.values_and_gradients(*one) for one in problems]
    assert_right_every_time(lambda: together(problems), expected)


def eight_python_threads():
    problems = [problem(("lstm", "gru")[seed % 2], seed) for seed in range(8)]

    def repeat(arguments):
        first = jax.device_get(train(arguments))
        for _ in range(25):
            assert jax.tree.all(jax.tree.map(np.array_equal, train(arguments), first))
        return first

    expected = [reference.values_and_gradients(*one) for one in problems]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:

        def rounds():
            assert_right_every_time(lambda: list(pool.map(repeat, problems)), expected, repeats=1)

        rounds()
        # The cache of scratch may still gain a few blocks, when more calls than before happen to
        # overlap. A leak would show in every round.
        assert any(growth_during(rounds) < 4 * MEBIBYTE for _ in range(5))


def one_layer():
    arguments = problem()
    assert_right_every_time(lambda: train(arguments), reference.values_and_gradients(*arguments))


def a_layer_on_each_device():
    mesh = jax.sharding.Mesh(jax.devices(), "layers")
    assert mesh.size == 8
    problems = [problem(seed=seed) for seed in range(mesh.size)]

    def mean_over_devices(stacked):
        # No device gets past the collective before all have finished their kernels.
        return jax.lax.pmean(train(jax.tree.map(lambda leaf: leaf[0], stacked)), "layers")

    specs = {"in_specs": jax.P("layers"), "out_specs": jax.P()}
    run = jax.jit(jax.shard_map(mean_over_devices, mesh=mesh, **specs))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *problems)
    each = [reference.values_and_gradients(*one) for one in problems]
    expected = jax.tree.map(lambda *leaves: np.mean(leaves, axis=0), *each)
    assert_right_every_time(lambda: run(stacked), expected)


def a_hundred_thousand_calls():
    layer = random_layer("lstm")
    arguments = jax.device_put((layer, *random_inputs(layer, steps=2)))
    first = train(arguments)
    assert_close(first, reference.values_and_gradients(*arguments))

    def call(times):
        for _ in range(times):
            last = train(arguments)
            last["values"][1].block_until_ready()
        assert_equal(last, first)

    call(2_000)
    # The smallest allocation, if one pass lost it in every call, would come to 3 MiB.
    assert growth_during(lambda: call(100_000)) < MEBIBYTE


def spawned_workers():
    one_layer()
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
        problems = [problem(seed=seed) for seed in range(4)]
        for arguments, result in zip(problems, pool.map(train_with_teams, problems), strict=True):
            assert_equal(result, train(arguments))


def train_with_teams(arguments):
    with override(use_all_threads=True):
        return jax.device_get(train(arguments))


def scratch_that_cannot_be_had():
    """The packed copy of these weights takes 80 MiB, and XLA's own buffers next to nothing."""
    layer = random_layer("rnn_tanh", 3, 4600)
    x = random_inputs(layer, (4,), 3)[0]
    run = jax.jit(lambda layer, x: layer(x, implementation="ffi")).lower(layer, x).compile()
    one_layer()

    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory()[0] + 48 * MEBIBYTE, limits[1]))
    for _ in with_teams():
        with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED: jaxrnn: out of"):
            jax.block_until_ready(run(layer, x))
    resource.setrlimit(resource.RLIMIT_AS, limits)

    one_layer()
    assert_close(run(layer, x), reference.run(layer, x))
