"""In low precision too, the threads decide who computes an element and never its value."""

import os
import subprocess
import sys

import jax
import numpy as np
from kernels.test_thread_counts import THREADS, assert_same_for_all_threads
from support import CELL_KINDS, random_inputs, random_layer, values_and_gradients

import jaxrnn


def check_int8(cell, rows, inputs, hidden, steps, code, **options):
    layer = random_layer(cell, inputs, hidden)
    q, (x, carry, _) = jaxrnn.quantize(layer, **code), random_inputs(layer, (rows,), steps)
    arguments = (x,) if carry is None else (x, carry)
    assert_same_for_all_threads(lambda: q(*arguments, **options, implementation="ffi"))


def check_everything():
    rng = np.random.default_rng(0)
    ragged = {"lengths": rng.integers(0, 8, 23), "resets": rng.random((23, 6)) < 0.2}
    for cell in CELL_KINDS:
        check_int8(cell, 23, 21, 75, 6, {}, **ragged)
    check_int8("classic_gru", 23, 21, 75, 6, {"data_scale": 40, "data_shift": 127.3}, **ragged)
    check_int8("lstm", 1, 40, 300, 1, {})
    check_int8("dense_tanh", 50, 300, 140, 1, {})

    layers = [jaxrnn.quantize(random_layer("lstm", 21, 75, seed=seed)) for seed in range(3)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *layers)
    x = random_inputs(random_layer("lstm", 21, 75), (5,), 4)[0]
    ensemble = jax.jit(jax.vmap(lambda q: q(x)))
    assert_same_for_all_threads(lambda: ensemble(stacked))

    for cell, dtype in ("lstm_projection", "bfloat16"), ("classic_gru", "float16"):
        layer = random_layer(cell, 21, 75, dtype)
        arguments = layer, *random_inputs(layer, (23,), 6)
        assert_same_for_all_threads(lambda a=arguments: values_and_gradients(*a, **ragged))


def test_results_are_the_same_for_any_thread_plan():
    """In a process of its own, since the size of XLA's pool is fixed at start-up."""
    pool = {"PJRT_NPROC": str(max(THREADS)), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], env=os.environ | pool, check=True, timeout=900)


if __name__ == "__main__":
    check_everything()
