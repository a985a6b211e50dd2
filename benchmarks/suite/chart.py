"""A race as a picture: a panel for each cell and mode, and in it a row for each shape."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from benchmarks.contestants import PEERS
from benchmarks.suite.race import Outcome, Race
from benchmarks.suite.report import FASTEST, hardware, speedups

_CELL_NAMES = {"lstm": "LSTM", "gru": "GRU", "classic_gru": "Classic GRU"}
_INK, _MUTED, _BAND, _LOSS = "#1f2933", "#616e7c", "#f3f5f7", "#c62828"
# Okabe and Ito's colours, and a marker each, so that colour is never the only cue.
_STYLES = {
    "flax": ("#0072b2", "o"),
    "scan": ("#56b4e9", "s"),
    "torch": ("#d55e00", "^"),
    "onnxruntime": ("#cc79a7", "D"),
    "onednn": ("#009e73", "v"),
}


def draw(race: Race, path: Path) -> None:
    """Needs a race in which some peer ran."""
    cases = [outcome.case for outcome in race.outcomes]
    shapes, cells, modes = (list(dict.fromkeys(parts)) for parts in zip(*cases, strict=True))
    size = (max(8.5, 2.6 + 4.6 * len(modes)), 1.6 + len(cells) * (1 + 0.32 * len(shapes)))
    figure = Figure(figsize=size, layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.1))
    panels = figure.subplots(len(cells), len(modes), sharex=True, sharey=True, squeeze=False)
    for cell, row in zip(cells, panels, strict=True):
        for mode, axes in zip(modes, row, strict=True):
            outcomes = [o for o in race.outcomes if (o.case.cell, o.case.mode) == (cell, mode)]
            axes.set_title(f"{_CELL_NAMES[cell]}, {mode}", loc="left", color=_INK, weight="bold")
            _draw_panel(axes, outcomes)
    for axes in panels[-1]:
        axes.set_xlabel("peer's time ÷ jaxrnn's time (to the right, jaxrnn is faster)", c=_MUTED)
    _draw_captions(figure, race)
    figure.savefig(path, dpi=130)


def _draw_panel(axes: Axes, outcomes: list[Outcome]) -> None:
    for row, outcome in enumerate(outcomes):
        if row % 2 == 0:
            axes.axhspan(row - 0.5, row + 0.5, color=_BAND, linewidth=0, zorder=0)
        for peer, (colour, marker) in _STYLES.items():
            if ratio := outcome.speedup(peer):
                axes.plot(ratio, row, marker, color=colour, ms=7.5, mec="white", mew=0.6, zorder=3)
        if lead := outcome.speedup(outcome.fastest_peer):
            colour = _INK if lead >= 1 else _LOSS
            axes.plot([1, lead], [row, row], color=colour, linewidth=1.2)
            margin = axes.get_yaxis_transform()
            axes.text(1.01, row, f"{lead:.2f}×", transform=margin, va="center", color=colour)
    axes.axvline(1, color=_INK, linewidth=1.5)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_locator(LogLocator(base=2))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}×"))
    labels = ["{}  ({}, {}, {}, {})".format(*outcome.case.shape) for outcome in outcomes]
    axes.set_yticks(range(len(outcomes)), labels)
    axes.set_ylim(len(outcomes) - 0.5, -0.5)
    axes.grid(axis="x", color="#d9dee3", linewidth=0.6)
    axes.tick_params(length=0, labelbottom=True, labelcolor=_INK)
    axes.spines[:].set_visible(False)


def _draw_captions(figure: Figure, race: Race) -> None:
    mean = geometric_mean(speedups(race, FASTEST).values())
    figure.suptitle(
        f"jaxrnn is {mean:.2f}× as fast as the fastest peer of each case (geometric mean)",
        color=_INK,
        size=13,
        weight="bold",
    )
    handles = [Line2D([], [], color=_INK, label="jaxrnn")]
    for peer, (colour, marker) in _STYLES.items():
        if speedups(race, peer):
            handles.append(Line2D([], [], color=colour, marker=marker, ls="", label=PEERS[peer]))
    note = f"{hardware(race)}, float32. Shapes are (N, C, K, T). Figures: against the fastest peer."
    figure.legend(
        handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, title=note
    )
