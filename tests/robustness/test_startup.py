"""Importing jaxrnn: a broken installation, the environment's settings, and `info`."""

import json
import sys

import pytest
from fresh_process import run_python

import jaxrnn
from jaxrnn import _runtime
from jaxrnn._cores import usable_cores

ISAS = jaxrnn.info()["available_isas"]


# A failed import leaves no module behind, so one process can try several.
FAILING_IMPORTS = """
import os, sys, jax
from unittest.mock import patch

for damage in (
    patch("jaxlib.__version__", "0.9.12"),
    patch.dict(sys.modules, {"jaxrnn._native": None}),
    patch.dict(os.environ, JAXRNN_ISA="sse9"),
):
    with damage:
        try:
            import jaxrnn
        except Exception as error:
            print(f"{type(error).__name__}: {error}")
print(jax.numpy.arange(4).sum())
"""


def test_a_failed_import_names_its_cause_and_leaves_jax_working():
    old, missing, setting, total = run_python("-c", FAILING_IMPORTS).stdout.splitlines()
    assert old.startswith("ImportError: jaxrnn needs jaxlib 0.10.2 or newer, but 0.9.12 is")
    assert missing.startswith("ImportError: jaxrnn's compiled extension is not in")
    assert setting == f"ValueError: JAXRNN_ISA must be one of {ISAS} on this CPU, got 'sse9'."
    assert total == "6"


def test_versions_are_compared_as_numbers():
    for version in ("0.10.2", "0.10.10", "0.11.0.dev20260101", "1.0"):
        _runtime._check_jaxlib(version)
    for version in ("0.4.38", "0.10.1", "0.10"):
        with pytest.raises(ImportError, match=f"{version} is installed"):
            _runtime._check_jaxlib(version)


@pytest.mark.parametrize(
    ("name", "value"),
    [("JAXRNN_ISA", isa) for isa in ("sse9", "AVX2", "avx2", "avx512") if isa not in ISAS]
    + [("JAXRNN_NUM_THREADS", count) for count in ("0", "-1", "1.5", "all", "²", " ")],
)
def test_a_setting_that_cannot_be_honoured_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with _runtime.override(), pytest.raises(ValueError, match=f"{name} must be .*, got '{value}'"):
        _runtime._apply_environment()


@pytest.mark.parametrize("as_module", [True, False], ids=["module", "script"])
def test_the_command_reports_a_bad_setting_in_one_line(tmp_path, as_module):
    script = tmp_path / "jaxrnn"
    script.write_text("from jaxrnn._cli import main; main()")
    done = run_python(*["-m", "jaxrnn"] if as_module else [script], "info", JAXRNN_NUM_THREADS="0")
    assert done.returncode == 2
    assert done.stderr == "jaxrnn: error: JAXRNN_NUM_THREADS must be a positive integer, got '0'.\n"


def test_a_failed_import_can_be_caught_even_in_a_program_with_the_commands_name(tmp_path):
    script = tmp_path / "jaxrnn"
    script.write_text("try: import jaxrnn\nexcept ValueError: print('caught')\n1 / 0")
    done = run_python(script, JAXRNN_ISA="sse9")
    assert (done.stdout, done.returncode) == ("caught\n", 1)
    assert done.stderr.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize(
    ("isa", "threads", "expected"),
    [("", "", (ISAS[-1], min(5, usable_cores()))), ("baseline", "3", ("baseline", 3))],
)
def test_good_settings_are_honoured(isa, threads, expected):
    settings = {"JAXRNN_ISA": isa, "JAXRNN_NUM_THREADS": threads, "PJRT_NPROC": "5"}
    info = json.loads(run_python("-m", "jaxrnn", "info", **settings).stdout)
    assert (info["isa"], info["threads"]) == expected


def test_a_cap_above_the_pools_size_changes_nothing(monkeypatch):
    monkeypatch.setenv("JAXRNN_NUM_THREADS", "9" * 20)
    with _runtime.override(max_threads=0):
        pool = jaxrnn.info()["threads"]
        _runtime._apply_environment()
        assert jaxrnn.info()["threads"] == pool


WITHOUT_THE_CPU = """
from jaxrnn._cli import main
print(main(["info"]), main(["bench", "sic4"]))
"""


def test_info_needs_no_cpu_backend_and_bench_says_that_it_does():
    done = run_python("-c", WITHOUT_THE_CPU, JAX_PLATFORMS="cuda", JAXRNN_NUM_THREADS="3")
    info, statuses = done.stdout.splitlines()
    assert (json.loads(info)["available_isas"], json.loads(info)["threads"]) == (ISAS, 3)
    assert statuses == "0 2"
    assert "JAX_PLATFORMS leaves out" in done.stderr


def test_info_has_plain_python_values():
    kinds = {name: type(value) for name, value in jaxrnn.info().items()}
    assert kinds == {"isa": str, "available_isas": list, "threads": int, "cuda": bool}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_available_isas_are_those_that_the_system_reports():
    with open("/proc/cpuinfo") as file:
        flags = set(file.read().split())
    needs = {
        "baseline": set(),
        "avx2": {"avx2", "fma"},
        "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    }
    assert [isa for isa, needed in needs.items() if needed <= flags] == ISAS


WITHOUT_NNX = """
import sys
sys.modules["flax.nnx"] = None
import jax, numpy as np, flax.linen as nn, jaxrnn.convert, jaxrnn.linen

key, x = jax.random.key(0), jax.random.normal(jax.random.key(1), (2, 3, 5))
y, variables = nn.RNN(nn.GRUCell(4)).init_with_output(key, x)
layer = jaxrnn.convert.from_flax(nn.GRUCell(4), variables["params"]["cell"])
for ours in (jaxrnn.linen.RNN(nn.GRUCell(4)).apply(variables, x), layer(x)[1]):
    np.testing.assert_allclose(ours, y, atol=1e-6)
print(jaxrnn.linen.LSTM(4).init_with_output(key, x)[0][1].shape)
"""


def test_linen_works_where_nnx_does_not_import():
    done = run_python("-c", WITHOUT_NNX)
    assert done.stdout == "(2, 3, 4)\n", done.stderr
