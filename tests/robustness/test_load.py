"""No deadlock, wrong value or growing memory, however crowded the process is."""

import sys

import pytest
from fresh_process import run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or CPU affinity")

# Before JAX is imported, since threads inherit their affinity.
ONE_CORE = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"


def check(scenario, prelude="", **environment):
    """Runs a function of load_scenarios.py, with four threads on any machine, however small."""
    program = f"{prelude}\nimport load_scenarios; load_scenarios.{scenario}()"
    threads = {"PJRT_NPROC": "4", "JAXRNN_NUM_THREADS": "4"}
    done = run_python("-W", "error", "-c", program, **threads, **environment)
    assert done.returncode == 0, done.stderr


def test_sixteen_layers_in_one_jit():
    check("sixteen_layers_in_one_jit")


@linux_only
def test_eight_python_threads():
    check("eight_python_threads")


@linux_only
def test_four_threads_on_one_core():
    check("one_layer", ONE_CORE)


@linux_only
def test_eight_devices_on_one_core():
    check("a_layer_on_each_device", ONE_CORE, JAX_NUM_CPU_DEVICES="8")


@linux_only
@pytest.mark.soak
def test_a_hundred_thousand_calls():
    check("a_hundred_thousand_calls")


@pytest.mark.soak
def test_spawned_workers():
    check("spawned_workers")


@linux_only
def test_scratch_that_cannot_be_had_is_an_exception():
    check("scratch_that_cannot_be_had")
