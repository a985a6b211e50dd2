"""The `jaxrnn` command: what it times, checks and prints."""

import csv
import functools
import json
import math
import re
import runpy
import sys

import jax
import numpy as np
import pytest

import jaxrnn
from jaxrnn import _runtime
from jaxrnn._cli import main, measure, network, workloads
from jaxrnn._cli.case import Case, Sizes

TINY = "t4mb3sic6slc5"
WEIGHTS = {"d_kernel", "d_recurrent_kernel", "d_bias"}

# Measuring it takes longer than a tiny benchmark, and the machine stays the same.
fma_peak = functools.cache(_runtime.fma_peak)


@pytest.fixture
def bench(capsys, monkeypatch):
    monkeypatch.setattr(_runtime, "fma_peak", fma_peak)

    def run(command, status=0):
        assert main(["bench", "--repetitions", "2", *command.split()]) == status
        out, err = capsys.readouterr()
        assert err.count("\n") == (status != 0)
        return json.loads(out) if "json" in command else out

    return run


def outputs(result):
    return {error["output"] for error in result["errors"]}


def test_info_prints_what_the_library_says(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["jaxrnn", "info"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("jaxrnn", run_name="__main__")
    assert json.loads(capsys.readouterr().out) == jaxrnn.info()


def test_every_pass_is_timed_and_each_of_its_outputs_checked(bench):
    results = bench(f"{TINY} --pass all --check --format json")
    of_rows = {"d_x", "d_c", "d_h", "tape"}
    assert {result["pass"]: outputs(result) for result in results} == {
        "inference": {"y", "c", "h"},
        "fwd": {"y", "c", "h", "tape"},
        "bwd": of_rows,
        "upd": WEIGHTS,
        "bwd+upd": of_rows | WEIGHTS,
    }
    one_pass = 2 * 4 * 3 * (5 + 6) * 4 * 6
    assert [result["flops"] for result in results] == [one_pass] * 4 + [2 * one_pass]
    for result in results:
        assert 0 < result["best_ms"] <= result["median_ms"]
        assert result["gflops"] == pytest.approx(result["flops"] / result["best_ms"] / 1e6)
        assert result["peak_share"] == pytest.approx(result["gflops"] / result["peak_gflops"])
        # Zero would mean that float32 was compared with itself.
        assert all(0 < error["relative"] < 1e-5 for error in result["errors"])


@pytest.mark.parametrize(
    ("command", "matrix_elements"),
    [
        (f"{TINY} --cell gru --direction concat -L 2 --dtype bfloat16", 2 * (11 + 12) * 18),
        (f"{TINY} --cell classic_gru --direction reverse --dtype float64", 11 * 18),
        (f"{TINY} --cell rnn --activation relu --direction sum --dtype float16", 2 * 11 * 6),
        (f"{TINY} --cell dense --activation sigmoid", 5 * 6),
        ("t4mb3sic2slc5dhc6dic2 --cell peephole_lstm", (5 + 2) * 24 + 6 * 2),
    ],
)
def test_cells_directions_and_types(bench, command, matrix_elements):
    results = bench(f"{command} --pass inference --pass bwd+upd --check --format json")
    assert [result["flops"] for result in results] == [n * 12 * matrix_elements for n in (2, 4)]
    assert "y" in outputs(results[0])
    assert "d_x" in outputs(results[1])


@pytest.mark.parametrize("direction", ["concat", "sum"])
def test_chained_passes_give_the_gradient_of_the_chained_forward_pass(direction):
    case = Case(Sizes(2, 4, 3, 5, 6), "", "rnn", "tanh", direction, "float32", None)
    workload = workloads.prepare(case, "bwd+upd")
    given, tapes = workload.arguments()

    def loss(x, weights):
        moved = given._replace(x=x, weights=weights)
        found = network.Network.in_float64(case).run("inference", moved, {}).outputs
        of_states = sum((found[at + "h"] * d["h"]).sum() for at, d in given.d_states.items())
        return (found["y"] * given.dy).sum() + of_states

    actual = workload.function(given, tapes).outputs
    with jax.enable_x64(True):
        d_x, d_weights = jax.jit(jax.grad(loss, (0, 1)))(given.x, given.weights)
    np.testing.assert_allclose(actual["d_x"], d_x, atol=1e-5)
    for place, gradients in d_weights.items():
        for name, gradient in gradients.items():
            np.testing.assert_allclose(actual[f"{place}d_{name}"], gradient, atol=1e-5)


@pytest.mark.parametrize(("name", "layers"), [("bwd", 1), ("upd", 1), ("bwd+upd", 2)])
def test_the_timed_program_holds_its_kernels_and_no_copy(name, layers):
    case = Case(Sizes(layers, 4, 3, 5, 6), "", "lstm", None, "forward", "float32", None)
    workload = workloads.prepare(case, name)
    text = workload.function.lower(*workload.arguments()).compile().as_text()
    assert sorted(re.findall(r'target="jaxrnn_(\w+)_v', text)) == sorted(name.split("+") * layers)
    assert " copy(" not in text
    assert " fusion(" not in text


@pytest.mark.parametrize("factor", [1.001, math.nan])
def test_a_wrong_kernel_fails_the_check(bench, monkeypatch, factor):
    def spoiled(*arguments, bind=network.bind):
        results = bind(*arguments)
        return results | {"y": results["y"] * factor}

    monkeypatch.setattr(network, "bind", spoiled)
    (result,) = bench(f"{TINY} --cell rnn --pass fwd --check --format json", status=1)
    (failed,) = [error for error in result["errors"] if not error["passed"]]
    assert failed["output"] == "y"
    assert failed["relative"] == (None if math.isnan(factor) else pytest.approx(1e-3, rel=0.01))


def test_the_norms():
    errors = measure.errors_of("y", [[9, 4]], [[6, 8]], tolerance=0.4)
    assert errors == ("y", 7, 5, 4, 0.5, 0.4, False)


def test_the_table_shows_what_failed(bench):
    lines = bench(f'{TINY}n"small" --cell dense --check --tolerance 0', status=1).splitlines()
    assert lines[0].startswith("dense identity forward float32; ")
    assert lines[2].split()[-2:] == ["l1t4mb3sic6slc5", "small"]
    assert lines[3].split() == ["output", "L1", "L2", "Linf", "relative"]
    assert "FAILED" in lines[4]


def test_csv_has_a_row_for_each_problem_or_checked_output(bench):
    rows = csv.DictReader(bench("sic3 --cell rnn sic4 -N 5 --format csv").splitlines())
    assert [row["problem"] for row in rows] == ["l1t1mb5sic3slc3", "l1t1mb5sic4slc4"]
    rows = csv.DictReader(bench("sic3 --cell rnn -N 5 --format csv --check").splitlines())
    assert [(row["output"], row["passed"]) for row in rows] == [("h", "True"), ("y", "True")]


def test_threads_and_blocks_hold_while_timing_and_no_longer(bench, monkeypatch):
    def current():
        now = _runtime._native.current_settings()
        return now.max_threads, now.row_block, now.column_block, now.depth_block

    def watched(*arguments, time_calls=measure.time_calls):
        seen.append(current())
        return time_calls(*arguments)

    before, seen = current(), []
    monkeypatch.setattr(measure, "time_calls", watched)
    blocks = "--row-block 2 --column-block 3 --depth-block 4"
    (result,) = bench(f"{TINY} --threads 1 {blocks} --check --format json")
    assert seen == [(1, 2, 3, 4)]
    assert result["threads"] == 1
    assert current() == before


@pytest.mark.parametrize(
    ("dtype", "weight_scale", "types"),
    [
        ("int8", "per_channel", "f32 f32 f32 f32"),
        ("u8u8u8u8", "per_tensor", "u8 u8 u8 u8"),
        ("u8u8u8f32", "per_channel", "u8 u8 u8 f32"),
        ("f32u8f32u8", "per_channel", "f32 u8 f32 u8"),
        ("f32u8f32f32", "per_tensor", "f32 u8 f32 f32"),
    ],
)
def test_8_bit_configurations(bench, monkeypatch, dtype, weight_scale, types):
    def watched(workload, repetitions, time_calls=measure.time_calls):
        seconds, returned = time_calls(workload, repetitions)
        _, x, states = workload.arguments()
        seen.extend(array.dtype for array in (states[""]["h"], x, returned["h"], returned["y"]))
        return seconds, returned

    seen = []
    monkeypatch.setattr(measure, "time_calls", watched)
    command = f"{TINY} --dtype {dtype} --weight-scale {weight_scale} --pass all"
    (result,) = bench(f"{command} --check --format json")
    assert seen == [{"u8": np.uint8, "f32": np.float32}[name] for name in types.split()]
    assert outputs(result) == {"y", "c", "h"}
    assert all(error["relative"] > 1e-4 for error in result["errors"])


def test_plan_shows_how_each_kernel_cuts_up_its_work(bench):
    lines = bench(f"{TINY} --pass all --plan --threads 1 --row-block 2").splitlines()
    plans = [line.strip() for line in lines if line.startswith("    ")]
    forward = "FWD: threads 1, split none, row blocks 2, chunk rows 48; 6 x 24 packed ahead"
    assert plans[0].startswith(forward)
    assert {plan.split(":")[0] for plan in plans} == {"FWD", "BWD", "UPD"}
    (streamed,) = bench("t1mb1sic6 --plan --threads 1 --format json")
    assert streamed["plan"] == "FWD: threads 1, short call; all unpacked"


def test_passes_that_training_would_combine_are_timed_apart(bench):
    results = bench("t300mb128sic32slc8 --pass bwd --pass upd --plan --check --format json")
    assert [result["plan"][:3] for result in results] == ["BWD", "UPD"]
