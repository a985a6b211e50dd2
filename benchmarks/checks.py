"""The command line of a package of checks, each of which measures figures that have targets."""

import argparse
import inspect
import os
import sys
from importlib import import_module

from benchmarks.targets import Figure, figures_table
from benchmarks.timing import Budget, add_budget_arguments


def _run(module: str, name: str, budget: Budget) -> list[Figure]:
    check = getattr(import_module(module), name)
    print(f"## {name}\n\n{inspect.getdoc(check)}\n", flush=True)
    figures = list(check(budget))
    print(figures_table(figures) + "\n", flush=True)
    return figures


def main(package: str, checks: dict[str, str]) -> None:
    """`checks` names each function and its module. Only those asked for are imported."""
    description = sys.modules["__main__"].__doc__
    parser = argparse.ArgumentParser(prog=f"python -m {package}", description=description)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(checks)}")
    add_budget_arguments(parser)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in checks]:
        parser.error(f"expected names among {', '.join(checks)}; got {', '.join(unknown)}")

    # Before JAX is imported: the targets are for CPUs, and for compiling from cold.
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
    budget, figures = Budget(args.rounds, args.seconds), []
    try:
        for name in args.names or checks:
            figures += _run(f"{package}.{checks[name]}", name, budget)
    except (ModuleNotFoundError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"{sum(figure.met for figure in figures)} of {len(figures)} targets met.")
