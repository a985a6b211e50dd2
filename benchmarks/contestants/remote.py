"""A contestant in a process of its own, which loads no other contestant's library."""

from importlib import import_module
from types import ModuleType

from benchmarks.cases import Arrays, Case, random_data
from benchmarks.contestants import Entry
from benchmarks.timing import Budget, best_times
from benchmarks.worker import Worker, core_count

# Enough to tell a library's variants apart, and to warm the winner up.
_HEATS = Budget(rounds=2, seconds=0.03)


class Contestant(Worker):
    def __init__(self, name: str, **environment: str) -> None:
        # For PyTorch and oneDNN: every core, and each thread pinned to one, as both advise.
        super().__init__(OMP_NUM_THREADS=str(core_count()), OMP_PROC_BIND="true", **environment)
        self._name = name

    def version(self) -> str | None:
        """None if the library is not installed."""
        return self.call(_version, self._name)

    def prepare(self, case: Case) -> str | None:
        """Sets the case up and returns the fastest variant's name; None if there is no variant."""
        return self.call(_prepare, self._name, case)

    def results(self) -> Arrays:
        return self.call(_results)

    def sample(self, seconds: float) -> list[float]:
        return self.call(_sample, seconds)


# The rest runs in the contestant's process.

_prepared: list[Entry] = []


def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")


def _version(name: str) -> str | None:
    try:
        return _module(name).version()
    except ModuleNotFoundError:
        return None


def _prepare(name: str, case: Case) -> str | None:
    _prepared.clear()
    entries = {entry.variant: entry for entry in _module(name).entries(case, random_data(case))}
    if not entries:
        return None
    variant = next(iter(entries))
    if len(entries) > 1:
        times = best_times({key: entry.sample for key, entry in entries.items()}, _HEATS)
        variant = min(times, key=times.__getitem__)
    _prepared.append(entries[variant])
    return variant


def _results() -> Arrays:
    return _prepared[0].results()


def _sample(seconds: float) -> list[float]:
    return _prepared[0].sample(seconds)
