"""Problems as oneDNN's benchdnn writes them, such as `l1t50mb168_sic256_slc512_n"name"`."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from jaxrnn._cli.case import MAX_SIZE, Sizes, UsageError

_KEYS = ("l", "t", "mb", "sic", "slc", "dhc", "dic", "dlc")
_FIELD = re.compile(rf"({'|'.join(_KEYS)})([0-9]{{1,20}})(?![0-9])_*")
_DESCRIPTOR = re.compile(rf'_*(?P<fields>(?:{_FIELD.pattern})+)(?:n(?P<name>"[^"]*"|[^"\s,;]+))?')
_COMMENT_OR_WORD = re.compile(r'#.*|(?:"[^"]*"|[^\s#])+')


class Descriptor(NamedTuple):
    sizes: Sizes
    name: str = ""
    remark: str = ""
    """How `sizes` differ from what was written, if they do."""


def parse(text: str) -> Descriptor:
    match = _DESCRIPTOR.fullmatch(text)
    if not match:
        raise UsageError(
            f"expected a problem such as l1t50mb168sic256slc512, where {', '.join(_KEYS)} are "
            f"each followed by a whole number, got {text[:80]!r}."
        )
    given: dict[str, int] = {}
    for key, digits in _FIELD.findall(match["fields"]):
        if key in given:
            raise UsageError(f"{text}: {key} is given twice.")
        if not 1 <= int(digits) <= MAX_SIZE:
            raise UsageError(f"{text}: {key} must be from 1 to {MAX_SIZE}, got {digits}.")
        given[key] = int(digits)
    if "sic" not in given:
        raise UsageError(f"{text}: sic, the size of the state, is missing.")

    sic = given["sic"]
    dhc = given.get("dhc", sic)
    dic = given.get("dic", dhc)
    if given.get("dlc", dic) != dic:
        raise UsageError(f"{text}: dlc must equal dic, got dlc{given['dlc']} and dic{dic}.")
    # benchdnn lets a single step start from an h of another size. Its files size projections so.
    if dic != sic and (dic == dhc or given.get("t", 1) > 1):
        default = "" if "dic" in given else " (it defaults to dhc)"
        raise UsageError(
            f"{text}: dic must equal sic, since a step's output is the next one's state, "
            f"got dic{dic}{default} and sic{sic}."
        )
    sizes = Sizes(
        layers=given.get("l", 1),
        steps=given.get("t", 1),
        batch_size=given.get("mb", 2),
        input_size=given.get("slc", sic),
        hidden_size=dhc,
        projection_size=None if dic == dhc else dic,
    )
    remark = "" if dic == sic else f"{text} runs with sic{dic}, the size of its projection."
    return Descriptor(sizes, (match["name"] or "").strip('"'), remark)


def read(path: str) -> list[tuple[str, str]]:
    """The place and text of each problem in a file, or for "-" in standard input."""
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        lines = data.decode("utf-8-sig").splitlines()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error

    problems = []
    for number, line in enumerate(lines, start=1):
        # benchdnn continues a line with a backslash. Here a line's end is just another space.
        for word in _COMMENT_OR_WORD.findall(line.rstrip().removesuffix("\\")):
            place = f"{path}, line {number}"
            # An option cannot be skipped: it changes what the lines after it mean.
            if word.startswith("--"):
                raise UsageError(
                    f"{place}: expected a problem, got {word}. Options go in the command."
                )
            if not word.startswith("#"):
                problems.append((place, word))
    if not problems:
        raise UsageError(f"{path} holds no problems.")
    return problems
