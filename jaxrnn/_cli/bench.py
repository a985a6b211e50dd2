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


def _case(text: str | None, options: argparse.Namespace) -> Case:
    """The problem `text`, or the default one, if it can run here."""
    sizes, name, remark = descriptors.parse(text) if text is not None else (Sizes(), "", "")
    layer = {option: getattr(options, option) for option in _LAYER_OPTIONS}
    case = Case(dataclasses.replace(sizes, **_given(options, arguments.SIZES)), name, **layer)
    _check_memory(case, options.passes)
    if remark:
        report.tell(remark)
    return case


def _cases(options: argparse.Namespace) -> tuple[list[Case], int]:
    """Those that can run, and how many of the files' cannot. Nobody edits a stock file."""
    in_files = [problem for path in options.file for problem in descriptors.read(path)]
    in_command = options.problems or ([] if in_files else [None])
    cases, skipped = [_case(text, options) for text in in_command], 0
    for place, text in in_files:
        try:
            cases.append(_case(text, options))
        except UsageError as error:
            report.tell(f"skipped {place}: {error}")
            skipped += 1
    if not cases:
        raise UsageError("none of the problems can run.")
    return cases, skipped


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
        plan = {"plan": "\n".join(measure.plans(workload))} if options.plan else {}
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
        **plan,
        "errors": [error._asdict() for error in errors],
    }


def run(options: argparse.Namespace) -> tuple[list[str], int]:
    """Prints the results. Returns the passes whose check failed, and the count of skipped lines."""
    if not _runtime.has_cpu_backend():
        raise UsageError("bench times the CPU, which JAX_PLATFORMS leaves out. Add cpu to it.")
    cases, skipped = _cases(options)
    failures = []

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
    return failures, skipped
