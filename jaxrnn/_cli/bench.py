"""`jaxrnn bench`: every problem is validated before the first is timed."""

import argparse
import dataclasses
import os
import statistics
from collections.abc import Iterable, Iterator
from typing import Any

import jax

from jaxrnn import _runtime
from jaxrnn._cli import arguments, descriptors, measure, report, workloads
from jaxrnn._cli.case import Case, Sizes, UsageError

_LAYER_OPTIONS = ("cell", "activation", "direction", "dtype", "weight_scale")


def _given(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def _cases(options: argparse.Namespace) -> list[Case]:
    problems = [descriptors.parse(text) for text in options.problems]
    problems += [problem for path in options.file for problem in descriptors.read(path)]
    layer = {name: getattr(options, name) for name in _LAYER_OPTIONS}
    return [
        Case(dataclasses.replace(sizes, **_given(options, arguments.SIZES)), name, **layer)
        for sizes, name in problems or [(Sizes(), "")]
    ]


def _check_memory(case: Case, passes: Iterable[str]) -> None:
    """The system would grant the memory, and then kill the process without a word."""
    needed = max(map(case.least_bytes, passes))
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        raise UsageError(
            f"{case.sizes} needs at least {needed / 1e9:.3g} GB of memory, "
            f"but this machine has {installed / 1e9:.3g} GB."
        )


def _time(case: Case, pass_name: str, options: argparse.Namespace, peak: float) -> report.Result:
    with jax.enable_x64(case.dtype == "float64"):
        workload = workloads.prepare(case, pass_name)
        seconds, returned = measure.time_calls(workload, options.repetitions)
        tolerance = options.tolerance
        if tolerance is None:
            tolerance = measure.default_tolerance(case)
        errors = measure.check(workload, returned, tolerance) if options.check else []
    gflops = case.flops(pass_name) / min(seconds) / 1e9
    return {
        "problem": str(case.sizes),
        "name": case.name,
        "pass": pass_name,
        "best_ms": min(seconds) * 1e3,
        "median_ms": statistics.median(seconds) * 1e3,
        "flops": case.flops(pass_name),
        "gflops": gflops,
        "peak_gflops": peak,
        "peak_share": gflops / peak,
        "errors": [error._asdict() for error in errors],
    }


def run(options: argparse.Namespace) -> list[str]:
    """Prints the results, and returns the passes whose check failed."""
    cases, failures = _cases(options), []
    for case in cases:
        _check_memory(case, options.passes)

    def results() -> Iterator[report.Result]:
        machine = _runtime.info()
        if options.threads not in (None, machine["threads"]):
            raise UsageError(
                f"--threads must be at most {machine['threads']}, the size of XLA's thread pool "
                f"here, got {options.threads}."
            )
        shared = (*_LAYER_OPTIONS, *arguments.BLOCKS, "repetitions")
        setting = {name: getattr(options, name) for name in shared}
        setting |= {"isa": machine["isa"], "threads": machine["threads"]}
        # A vector holds half as many doubles.
        peak = _runtime.fma_peak() / (2 if options.dtype == "float64" else 1)
        for case in cases:
            for pass_name in options.passes:
                result = _time(case, pass_name, options, peak)
                if not all(error["passed"] for error in result["errors"]):
                    failures.append(f"{pass_name} of {case.sizes}")
                yield result | setting

    settings = _given(options, arguments.BLOCKS)
    if options.threads:
        settings["max_threads"] = options.threads
    with _runtime.override(**settings), jax.default_device(jax.local_devices(backend="cpu")[0]):
        report.FORMATS[options.format](results())
    return failures
