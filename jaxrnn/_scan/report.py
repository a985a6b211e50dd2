"""What `explain` returns."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from jaxrnn._program import reasons
from jaxrnn._scan.marking import Verdict


class Record(NamedTuple):
    """What becomes of one scan."""

    location: str
    fused: bool
    reason: str | None


class Report(tuple[Record, ...]):
    """A record for each scan, which prints as a table."""

    @classmethod
    def of(cls, verdicts: Iterable[Verdict]) -> "Report":
        return cls(
            Record(reasons.location(equations), not obstacle, str(obstacle) if obstacle else None)
            for equations, obstacle, _ in verdicts
        )

    def __repr__(self) -> str:
        if not self:
            return "No scans."
        rows: list[tuple[str, ...]] = [("scan", "fused", "reason")]
        rows += [(one.location, "yes" if one.fused else "no", one.reason or "") for one in self]
        rows = [tuple(cell.replace(os.getcwd() + os.sep, "") for cell in row) for row in rows]
        width = max(len(row[0]) for row in rows)
        return "\n".join(
            f"{where:{width}}  {fused:5}  {why}".rstrip() for where, fused, why in rows
        )
