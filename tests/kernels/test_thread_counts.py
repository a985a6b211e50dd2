"""The threads decide who computes an element, never its value."""

import os
import subprocess
import sys

import jax
import numpy as np
import reference
from kernel_paths import taking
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

THREADS = (1, 2, 3, 8, 32)
PLANS = [
    {},
    {"use_all_threads": True, "split": "rows"},
    {"use_all_threads": True, "split": "columns"},
    {"use_all_threads": True, "row_block": 5, "column_block": 1, "chunk_rows": 1},
]
AIMED_AT = {
    "short call": ("lstm", 1, 40, 300, 1),
    "recurrent unpacked": ("gru", 1, 20, 530, 9),
    "handover": ("lstm", 12, 6, 20, 300),
    "packed on use": ("gru", 9, 270, 130, 1),
    "segments": ("gru", 70, 6, 20, 32),
}


def assert_same_for_all_threads(compute):
    with override(max_threads=1):
        expected = jax.block_until_ready(compute())
    for threads in THREADS:
        for plan in PLANS:
            with override(max_threads=threads, **plan):
                assert jaxrnn.info()["threads"] == threads
                assert_equal(compute(), expected)
    return expected


def check_layer(cell, rows, inputs, hidden, steps, **options):
    layer = random_layer(cell, inputs, hidden)
    arguments = layer, *random_inputs(layer, (rows,), steps)
    actual = assert_same_for_all_threads(
        lambda: values_and_gradients(*arguments, implementation="ffi", **options)
    )
    assert_close(actual, reference.values_and_gradients(*arguments, **options))


def check_everything():
    rng = np.random.default_rng(0)
    ragged = {"lengths": rng.integers(0, 10, 23), "resets": rng.random((23, 9)) < 0.2}
    for cell in CELL_KINDS:
        with taking("split rows", "split columns", "row blocks"):
            check_layer(cell, 23, 21, 75, 9, **ragged)
    for path, problem in AIMED_AT.items():
        with taking(path):
            check_layer(*problem)
    check_layer("dense_tanh", 50, 300, 140, 3)

    layers = jax.tree.map(
        lambda *leaves: np.stack(leaves), *(random_layer("lstm", 9, 40, seed=i) for i in range(5))
    )
    inputs = random_inputs(random_layer("lstm", 9, 40), (7,), 6)
    ensemble = jax.jit(jax.vmap(lambda layer: values_and_gradients(layer, *inputs)))
    with taking("across groups"):
        assert_same_for_all_threads(lambda: ensemble(layers))

    # With four threads or more, each direction has a team of its own inside the team of two.
    both = jaxrnn.Bidirectional(random_layer("lstm", 9, 75), random_layer("classic_gru", 9, 70))
    with taking("side by side", "split rows", "split columns"):
        assert_same_for_all_threads(lambda: both(inputs[0]))


def test_results_are_the_same_for_any_number_of_threads():
    """In a process of its own, since the size of XLA's pool is fixed at start-up."""
    pool = {"PJRT_NPROC": str(max(THREADS)), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], env=os.environ | pool, check=True, timeout=900)


if __name__ == "__main__":
    check_everything()
