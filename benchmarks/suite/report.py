"""A race as Markdown and as JSON."""

import dataclasses
import json
from statistics import geometric_mean

from benchmarks.cases import LARGE, SERVING, SERVING_MODE, SHAPES, all_cases
from benchmarks.contestants import PEERS, SERVING_PEERS
from benchmarks.suite.race import TOLERANCE, Outcome, Race
from benchmarks.targets import Figure, figures_table, markdown_table

FASTEST = "the fastest peer"


def speedups(race: Race, rival: str) -> dict[str, float]:
    """By case, against one peer or `FASTEST`, for the cases that it ran."""
    ratios = {
        str(outcome.case): outcome.speedup(outcome.fastest_peer if rival == FASTEST else rival)
        for outcome in race.outcomes
    }
    return {case: ratio for case, ratio in ratios.items() if ratio is not None}


def hardware(race: Race) -> str:
    return "{cpu}, {isa}, {threads} threads".format(**race.machine)


def disagreements(race: Race) -> list[str]:
    return [
        f"{outcome.case}: jaxrnn and {PEERS[peer]} differ by {error:.1e}"
        for outcome in race.outcomes
        for peer, error in outcome.errors.items()
        if not error <= TOLERANCE
    ]


def markdown(race: Race) -> str:
    parts = [_preamble(race), _times(race), _summary(race), _agreement(race), _targets(race)]
    return "\n\n".join(filter(None, parts)) + "\n"


def as_json(race: Race) -> str:
    record = dataclasses.asdict(race)
    record["budget"] = race.budget._asdict()
    for entry, outcome in zip(record["outcomes"], race.outcomes, strict=True):
        entry["case"] = outcome.case._asdict() | {"shape": outcome.case.shape._asdict()}
        entry["share_of_peak"] = race.share_of_peak(outcome)
    return json.dumps(record, indent=1) + "\n"


def _preamble(race: Race) -> str:
    versions = ", ".join(
        f"{PEERS.get(name, name)} {version or 'is MISSING'}"
        for name, version in race.versions.items()
    )
    return (
        f"{hardware(race)}; float32 FMA peak {race.peak_gflops:.0f} GFLOP/s.\n{versions}.\n"
        f"Times are in ms, the best from alternating rounds ({race.budget.rounds})."
        + (" n/a: the peer lacks the case. Over 1× jaxrnn is faster." if race.peers else "")
    )


def _times(race: Race) -> str:
    def time(outcome: Outcome, name: str) -> str:
        if name not in outcome.seconds:
            return "n/a" if race.versions[name] else "missing"
        ms = outcome.seconds[name] * 1e3
        return f"{ms:.{3 if ms < 1 else 2 if ms < 10 else 1}f}"

    def column(ratios: dict[str, float]) -> list[str]:
        cases = [str(outcome.case) for outcome in race.outcomes]
        return [f"{ratios[case]:.2f}×" if case in ratios else "n/a" for case in cases]

    columns = {"Case": [str(outcome.case) for outcome in race.outcomes]}
    for name in race.versions:
        columns[PEERS.get(name, name)] = [time(outcome, name) for outcome in race.outcomes]
    for title, rival in [("vs fastest", FASTEST), ("vs Flax", "flax")]:
        if ratios := speedups(race, rival):
            columns[title] = column(ratios)
    columns["Of peak"] = [f"{race.share_of_peak(outcome):.0%}" for outcome in race.outcomes]
    return markdown_table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _summary(race: Race) -> str:
    rows = []
    for rival in [FASTEST, *race.peers]:
        if ratios := speedups(race, rival):
            worst = min(ratios, key=ratios.__getitem__)
            wins = f"{sum(ratio > 1 for ratio in ratios.values())} of {len(ratios)}"
            mean = f"{geometric_mean(ratios.values()):.2f}×"
            rows.append([PEERS.get(rival, rival), wins, mean, f"{ratios[worst]:.2f}×", worst])
    if not rows:
        share = geometric_mean(map(race.share_of_peak, race.outcomes))
        return f"Geometric mean: {share:.1%} of the FMA peak."
    return markdown_table(["Against", "Faster in", "Geometric mean", "Worst", "Worst case"], rows)


def _agreement(race: Race) -> str:
    if wrong := disagreements(race):
        return "\n".join(["RESULTS DIFFER, so these times mean nothing:", *wrong])
    errors = [error for outcome in race.outcomes for error in outcome.errors.values()]
    if not errors:
        return "No peer ran, so the results were not checked."
    return f"All outputs and gradients agree, to a relative error of {max(errors):.1e} in norm."


def _targets(race: Race) -> str:
    """They are set for whole sets of cases against all their peers; other runs get no verdict."""
    cases = {outcome.case for outcome in race.outcomes}
    serving = set(all_cases(SERVING, modes=[SERVING_MODE]))
    if cases == serving and all(map(race.versions.get, SERVING_PEERS)):
        mean = geometric_mean(speedups(race, FASTEST).values())
        return figures_table([Figure("Against the faster peer, geometric mean", mean, "≥", 1.15)])
    if cases != set(all_cases(SHAPES.values())) or not all(map(race.versions.get, PEERS)):
        return ""
    fastest, flax = speedups(race, FASTEST).values(), speedups(race, "flax").values()
    shares = [race.share_of_peak(o) for o in race.outcomes if o.case.shape.name in LARGE]
    figures = [
        Figure("Against the fastest peer, geometric mean", geometric_mean(fastest), "≥", 1.3),
        Figure("Against the fastest peer, worst case", min(fastest), "≥", 0.95),
        Figure("Against Flax, geometric mean", geometric_mean(flax), "≥", 2.6),
        Figure(f"Share of the FMA peak, worst of {', '.join(LARGE)}", min(shares), "≥", 0.8),
    ]
    return figures_table(figures)
