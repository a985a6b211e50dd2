"""The kernels against the float64 reference, on sizes around every edge of a tile or block."""

import itertools

import jax
import numpy as np
import pytest
import reference
from kernel_paths import taking
from support import (
    CELL_KINDS,
    TOLERANCES,
    assert_close,
    assert_equal,
    random_inputs,
    random_layer,
    values_and_gradients,
)

import jaxrnn
from jaxrnn._runtime import override

ISAS = jaxrnn.info()["available_isas"]

# (N, C, K, T). Tiles have 1 to 6 rows and 1 to 8 vectors, of 2 to 16 lanes. Sums are cut at a depth
# of 256. The other limits are in PATHS.
EDGES = [
    (1, 1, 1, 3),
    (1, 5, 129, 1),
    (2, 9, 33, 2),
    (3, 8, 63, 4),
    (4, 7, 64, 3),
    (5, 15, 65, 1),
    (6, 16, 31, 2),
    (7, 17, 32, 3),
    (11, 257, 7, 2),
    (12, 3, 8, 4),
    (13, 256, 9, 3),
    (18, 4, 15, 2),
    (19, 63, 16, 4),
    (2, 65, 257, 3),
    (193, 2, 17, 11),
    (1, 517, 3, 200),
    (1, 11, 523, 7),
]
PATHS = {
    (1, 5, 129, 1): ["short call"],
    (2, 9, 33, 2): ["short call"],
    (7, 17, 32, 3): ["packed ahead"],
    (7, 17, 32, 1): ["packed on use"],
    (193, 2, 17, 11): ["row blocks", "segments"],
    (1, 11, 523, 7): ["recurrent unpacked"],
}
CELLS = (*CELL_KINDS, "dense_tanh")
# The sizes go through code that all cells share, so each cell takes a third of them.
CASES = [
    (cell, edge, ("float32", "float64")[(i + j) % 2])
    for (i, cell), (j, edge) in itertools.product(enumerate(CELLS), enumerate(EDGES))
    if (i + j) % 3 == 0 or cell in ("lstm", "gru")
]


def check_on_every_isa(cell, sizes, dtype, **options):
    rows, inputs, hidden, steps = sizes
    with jax.enable_x64(dtype == "float64"):
        layer = random_layer(cell, inputs, hidden, dtype)
        arguments = layer, *random_inputs(layer, (rows,), steps)
        expected = reference.values_and_gradients(*arguments, **options)
        for isa in ISAS:
            with override(isa=isa):
                actual = values_and_gradients(*arguments, implementation="ffi", **options)
                assert_close(actual, expected, TOLERANCES[dtype])


@pytest.mark.parametrize(("cell", "sizes", "dtype"), CASES, ids=str)
def test_sizes_around_the_edges(cell, sizes, dtype):
    check_on_every_isa(cell, sizes, dtype)


@pytest.mark.parametrize("sizes", PATHS, ids=str)
def test_sizes_take_the_paths_that_they_aim_at(sizes):
    """On one thread, since the plan for more depends on the machine."""
    with override(max_threads=1), taking(*PATHS[sizes]):
        check_on_every_isa("lstm", sizes, "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("cell", ["lstm", "gru", "classic_gru"])
@pytest.mark.soak
def test_the_batch_shape_of_the_benchmarks(cell, dtype):
    check_on_every_isa(cell, (168, 512, 256, 50), dtype)


@pytest.mark.parametrize("cell", CELL_KINDS)
def test_ragged_batch_larger_than_a_row_block(cell):
    rng = np.random.default_rng(0)
    options = {"lengths": rng.integers(0, 8, 200), "resets": rng.random((200, 7)) < 0.2}
    with taking("row blocks"):
        check_on_every_isa(cell, (200, 5, 19, 7), "float32", reverse=True, **options)


@pytest.mark.parametrize("cell", CELLS)
def test_streaming_sizes_that_are_not_packed(cell):
    with taking("short call"):
        check_on_every_isa(cell, (2, 7, 21, 2), "float32")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("steps", [1, 8])
@pytest.mark.parametrize("cell", CELL_KINDS)
def test_unpacked_weights_give_the_bits_of_packed_ones(cell, steps, dtype):
    """The planner chooses between them by the threads and the caches, so nothing may hang on it."""
    layer = random_layer(cell, 270, 523, dtype)
    x, carry, _ = random_inputs(layer, (9,), steps)

    def first_row(tree):
        return jax.tree.map(lambda array: array[:1], tree)

    for isa in ISAS:
        with override(isa=isa, max_threads=1):
            with taking("short call" if steps == 1 else "recurrent unpacked"):
                alone = jax.device_get(layer(*first_row((x, carry)), implementation="ffi"))
            with taking("packed on use" if steps == 1 else "packed ahead"):
                assert_equal(alone, first_row(layer(x, carry, implementation="ffi")))


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cell", CELL_KINDS)
def test_a_short_call_under_every_mask_and_reset(cell, reverse, time_major):
    """It multiplies all of x and the carry before it looks at them, so what is unused is NaN."""
    patterns = np.array(list(itertools.product([False, True], repeat=4)))
    mask, resets = patterns[:, :2], patterns[:, 2:]
    layer = random_layer(cell, 7, 21)
    x, carry, _ = random_inputs(layer, (len(patterns),), 2)
    x[~mask] = np.nan
    for state in jax.tree.leaves(carry):
        state[resets[:, 0] & (not reverse)] = np.nan

    def run(rows):
        def laid_out(array):
            return array.swapaxes(0, 1) if time_major else array

        final, y = layer(
            laid_out(x[rows]),
            jax.tree.map(lambda state: state[rows], carry),
            mask=laid_out(mask[rows]),
            resets=laid_out(resets[rows]),
            reverse=reverse,
            time_major=time_major,
            implementation="ffi",
        )
        return final, laid_out(y)

    with taking(never=["short call"]):
        together = jax.device_get(run(slice(None)))
    for first in range(len(patterns)):
        rows = (first + np.array([0, 5, 7])) % len(patterns)
        with taking("short call"):
            assert_equal(run(rows), jax.tree.map(lambda array, rows=rows: array[rows], together))


def test_a_scan_of_steps_gives_the_bits_of_the_sequence():
    """Such calls follow each other so closely that they share their helper threads."""
    layer = random_layer("lstm", 130, 260)
    x, carry, _ = random_inputs(layer, (1,), 400, time_major=True)
    scan = jax.jit(lambda layer, carry, x: jax.lax.scan(layer.step, carry, x))
    with taking("in series"):
        stepped = jax.device_get(scan(layer, carry, x))
    assert_equal(stepped, layer(x, carry, time_major=True, implementation="ffi"))


def test_dense_result_larger_than_a_block():
    with taking("result blocks"):
        check_on_every_isa("dense_tanh", (260, 1030, 1025, 2), "float32")


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("cell", CELL_KINDS)
def test_inference_gives_the_bits_of_training(cell, isa):
    layer = random_layer(cell, 17, 32)
    x, carry, cotangents = random_inputs(layer, (7,), 3)
    with override(isa=isa):
        trained = values_and_gradients(layer, x, carry, cotangents, implementation="ffi")
        assert_close(layer(x, carry, implementation="ffi"), trained["values"], 0)
