"""Problems as oneDNN's benchdnn writes them, such as `l1t50mb168_sic256_slc512_n"name"`."""

import re
import sys
from pathlib import Path

from jaxrnn._cli.case import MAX_SIZE, Sizes, UsageError

_KEYS = ("l", "t", "mb", "sic", "slc", "dhc", "dic", "dlc")
_FIELD = re.compile(rf"({'|'.join(_KEYS)})([0-9]{{1,20}})(?![0-9])_*")
_DESCRIPTOR = re.compile(rf'_*(?P<fields>(?:{_FIELD.pattern})+)(?:n(?P<name>"[^"]*"|[^"\s,;]+))?')
_COMMENT_OR_WORD = re.compile(r'#.*|(?:"[^"]*"|[^\s#])+')


def parse(text: str) -> tuple[Sizes, str]:
    """A problem's sizes and its name, which may be empty."""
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
    for key, size in {"dic": dic, "dlc": given.get("dlc", dic)}.items():
        if size != sic:
            default = "" if key in given else " (it defaults to dhc)"
            raise UsageError(
                f"{text}: {key} must equal sic, since a step's output is the next one's state, "
                f"got {key}{size}{default} and sic{sic}."
            )
    sizes = Sizes(
        layers=given.get("l", 1),
        steps=given.get("t", 1),
        batch_size=given.get("mb", 2),
        input_size=given.get("slc", sic),
        hidden_size=dhc,
        projection_size=None if dic == dhc else dic,
    )
    return sizes, (match["name"] or "").strip('"')


def read(path: str) -> list[tuple[Sizes, str]]:
    """The problems in a file, or for "-" in standard input."""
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
            if word.startswith("#"):
                continue
            try:
                if word.startswith("--"):
                    raise UsageError(f"expected a problem, got {word}. Options go in the command.")
                problems.append(parse(word))
            except UsageError as error:
                raise UsageError(f"{path}, line {number}: {error}") from error
    if not problems:
        raise UsageError(f"{path} holds no problems.")
    return problems
