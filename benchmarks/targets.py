"""A measured figure beside the target that it should meet."""

from typing import Literal, NamedTuple


class Figure(NamedTuple):
    label: str
    value: float
    relation: Literal["≤", "≥"]
    target: float

    @property
    def met(self) -> bool:
        return self.value <= self.target if self.relation == "≤" else self.value >= self.target


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """Padded, to read well in a terminal too. All columns but the first are right-aligned."""
    first, *rest = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    rule = ["-" * first, *(":".rjust(width, "-") for width in rest)]
    return "\n".join(
        "| " + " | ".join([label.ljust(first), *map(str.rjust, cells, rest)]) + " |"
        for label, *cells in [header, rule, *rows]
    )


def figures_table(figures: list[Figure]) -> str:
    rows = [
        [f.label, f"{f.value:.3f}", f"{f.relation} {f.target:g}", "met" if f.met else "MISSED"]
        for f in figures
    ]
    return markdown_table(["Figure", "Measured", "Target", "Verdict"], rows)
