"""Measures features against their targets. A missed target is reported, and is not an error."""

import argparse
import inspect
import os
import sys
from importlib import import_module

from benchmarks.targets import Figure, figures_table
from benchmarks.timing import Budget, add_budget_arguments

# Each check, and the module that has a function of that name. Only those asked for are imported.
_CHECKS = {
    "ragged": "sequences",
    "resets": "sequences",
    "cells": "cells",
    "options": "cells",
    "ragged_cells": "cells",
    "dense": "dense",
    "drop_in": "drop_in",
    "compile_time": "drop_in",
    "streaming": "streaming",
    "threads": "threads",
    "busy": "threads",
    "scaling": "scaling",
    "memory": "scaling",
    "denormals": "denormals",
}


def _run(name: str, budget: Budget) -> list[Figure]:
    check = getattr(import_module(f"{__package__}.{_CHECKS[name]}"), name)
    print(f"## {name}\n\n{inspect.getdoc(check)}\n", flush=True)
    figures = list(check(budget))
    print(figures_table(figures) + "\n", flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(_CHECKS)}")
    add_budget_arguments(parser)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in _CHECKS]:
        parser.error(f"expected names among {', '.join(_CHECKS)}; got {', '.join(unknown)}")

    # Before JAX is imported: the targets are for CPUs, and for compiling from cold.
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
    budget = Budget(args.rounds, args.seconds)
    figures = [figure for name in args.names or _CHECKS for figure in _run(name, budget)]
    print(f"{sum(figure.met for figure in figures)} of {len(figures)} targets met.")


if __name__ == "__main__":
    try:
        main()
    except (ModuleNotFoundError, OSError) as error:
        sys.exit(f"error: {error}")
