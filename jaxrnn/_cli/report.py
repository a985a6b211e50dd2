"""Results as a table, CSV or JSON. The first two are printed as they come in."""

import csv
import json
import math
import sys
from collections.abc import Iterable
from typing import Any

Result = dict[str, Any]
"""The fields of one timed pass. Under "errors" is a list with the fields of each checked output."""


def tell(message: str) -> None:
    """One line on standard error, where it stays out of the results."""
    print("jaxrnn:", *message.splitlines(), file=sys.stderr)


def _heading(result: Result) -> str:
    layer = ("cell", "activation", "direction", "dtype", "weight_scale")
    blocks = [f"{name} {result[name]}" for name in result if "_block" in name and result[name]]
    threads = f"{result['threads']} thread{'s' * (result['threads'] > 1)}"
    machine = [result["isa"], threads, *blocks, f"FMA peak {result['peak_gflops']:.1f} GFLOP/s"]
    return f"{' '.join(filter(None, map(result.get, layer)))}; {', '.join(machine)}"


def _print_errors(errors: list[dict[str, Any]]) -> None:
    width = max(len("output"), *(len(error["output"]) for error in errors))
    norms = {"l1": "L1", "l2": "L2", "linf": "Linf", "relative": "relative"}
    print(f"    {'output':{width}}", *(f"{title:>9}" for title in norms.values()))
    for error in errors:
        verdict = "ok" if error["passed"] else f"FAILED (tolerance {error['tolerance']:.2g})"
        print(f"    {error['output']:{width}}", *(f"{error[n]:9.2e}" for n in norms), "", verdict)


def _table(results: Iterable[Result]) -> None:
    # The problem comes last, since its width is not known when the first row is printed.
    row = "{:9} {:>10} {:>10} {:>9} {:>8}  {}".format
    for i, result in enumerate(results):
        if i == 0:
            print(_heading(result))
            print(row("pass", "best ms", "median ms", "GFLOP/s", "of peak", "problem"))
        times = (f"{result[name]:.3f}" for name in ("best_ms", "median_ms"))
        speeds = f"{result['gflops']:.1f}", f"{result['peak_share']:.1%}"
        print(row(result["pass"], *times, *speeds, f"{result['problem']} {result['name']}".strip()))
        for line in result.get("plan", "").splitlines():
            print("   ", line)
        if result["errors"]:
            _print_errors(result["errors"])
        sys.stdout.flush()


def _csv(results: Iterable[Result]) -> None:
    writer, has_header = csv.writer(sys.stdout, lineterminator="\n"), False
    for result in results:
        timing = {name: value for name, value in result.items() if name != "errors"}
        for error in result["errors"] or [{}]:
            if not has_header:
                writer.writerow(timing | error)
                has_header = True
            writer.writerow((timing | error).values())
        sys.stdout.flush()


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {name: _finite(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_finite(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _json(results: Iterable[Result]) -> None:
    print(json.dumps(_finite(list(results)), indent=2), flush=True)


FORMATS = {"table": _table, "csv": _csv, "json": _json}
