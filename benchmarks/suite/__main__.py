"""Races jaxrnn against its peers. Exits with status 1 if any results differ."""

import argparse
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks.cases import (
    CELLS,
    DEEPBENCH,
    GATES,
    MODES,
    SERVING,
    SERVING_MODE,
    SHAPES,
    Shape,
    all_cases,
)
from benchmarks.contestants import PEERS, SERVING_PEERS
from benchmarks.suite import race, report
from benchmarks.timing import Budget, add_budget_arguments

_SHAPE_SETS = {"default": list(SHAPES.values()), "deepbench": DEEPBENCH, "serving": SERVING}
_SHAPE_HELP = f"{', '.join(SHAPES)}; the sets {', '.join(_SHAPE_SETS)}; or sizes as NxCxKxT"


def _shapes(text: str) -> list[Shape]:
    named = {shape.name: [shape] for shapes in _SHAPE_SETS.values() for shape in shapes}
    if shapes := (_SHAPE_SETS | named).get(text):
        return shapes
    if re.fullmatch(r"([1-9]\d*x){3}[1-9]\d*", text):
        return [Shape(text, *map(int, text.split("x")))]
    raise argparse.ArgumentTypeError(f"expected {_SHAPE_HELP}; got {text!r}")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    add = parser.add_argument
    add("--shapes", nargs="+", type=_shapes, default=[_SHAPE_SETS["default"]], help=_SHAPE_HELP)
    add("--cells", nargs="+", choices=GATES, default=CELLS, help="default: lstm gru")
    add(
        "--modes",
        nargs="+",
        choices=[*MODES, SERVING_MODE],
        default=MODES,
        help="default: all but serving",
    )
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all; none: jaxrnn alone")
    add_budget_arguments(parser)
    add(
        "--output",
        type=Path,
        default=Path("build/bench/suite"),
        metavar="STEM",
        help="write STEM.md, STEM.json and STEM.png (default: %(default)s)",
    )
    return parser.parse_args()


def main() -> int:
    args = _parse()
    shapes = [shape for shapes in args.shapes for shape in shapes]
    cases = list(dict.fromkeys(all_cases(shapes, args.cells, args.modes)))
    able = SERVING_PEERS if SERVING_MODE in args.modes else PEERS
    peers = [peer for peer in able if peer in args.peers]
    # Before the race, so that a bad path does not waste it.
    args.output.parent.mkdir(parents=True, exist_ok=True)

    result = race.run(cases, peers, Budget(args.rounds, args.seconds))

    text = report.markdown(result)
    print(text)
    Path(f"{args.output}.md").write_text(text, encoding="utf-8")
    Path(f"{args.output}.json").write_text(report.as_json(result), encoding="utf-8")
    picture = Path(f"{args.output}.png")
    picture.unlink(missing_ok=True)
    if find_spec("matplotlib") is None:
        print("No chart: matplotlib is not installed.", file=sys.stderr)
    elif report.speedups(result, report.FASTEST):
        from benchmarks.suite import chart

        chart.draw(result, picture)
    print(f"Wrote {args.output}.*", file=sys.stderr)
    return 1 if report.disagreements(result) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"error: {error}")
