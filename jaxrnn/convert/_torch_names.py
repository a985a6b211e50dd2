"""Finds one recurrent layer among the names in a PyTorch checkpoint."""

import re
from collections.abc import Collection, Iterable

from jaxrnn.convert._messages import listing

Keys = dict[str, str]
"""For one layer and direction: from a cell's name for a weight, like `weight_ih`, to its key."""

# Cells have no `_l0`, and weights written out by hand often have the short names `w_ih`, `b_ih`.
WEIGHT_KEY = re.compile(
    r"(?P<prefix>(.*[._/])?)(?P<name>(weight|w)_(ih|hh|hr)|(bias|b)_(ih|hh))"
    r"(_l(?P<level>\d{1,4}))?(?P<reverse>_reverse)?"
)
# What pruning, weight norm and cells of other designs leave beside the usual names.
_LOOKALIKE = re.compile(r"parametrizations\.|bias(_n)?$|(weight|bias|w|b)_(ih|hh|hr)")


def choose_prefix(found: Collection[str], prefix: str, contents: Iterable[str]) -> str:
    """The one of `found` that `prefix` means. It may leave out wrappers like `state_dict.`."""
    if not found:
        raise ValueError(
            "from_torch: found no recurrent layer. Expected keys like 'weight_ih_l0' or "
            f"'weight_ih', found {listing(contents)}."
        )
    if prefix in found:
        return prefix
    matches = [name for name in found if not prefix or name.endswith(f".{prefix}")]
    if not matches:
        raise ValueError(
            f"from_torch: found no recurrent layer with prefix={prefix!r}. "
            f"The prefixes are {listing(found)}."
        )
    if len(matches) > 1:
        raise ValueError(
            f"from_torch: found {len(matches)} recurrent layers. "
            f"Choose one with prefix: {listing(matches)}."
        )
    return matches[0]


def find_keys(keys: Collection[str], prefix: str) -> list[list[Keys]]:
    """The keys of the chosen layer, by level and then direction, with none missing."""
    weights = [match for key in keys if (match := WEIGHT_KEY.fullmatch(key))]
    prefix = choose_prefix(dict.fromkeys(match["prefix"] for match in weights), prefix, keys)
    _refuse_strays(keys, prefix)
    own = [match for match in weights if match["prefix"] == prefix]

    found: dict[tuple[int, str, str], str] = {}
    for match in own:
        name = match["name"].replace("w_", "weight_").replace("b_", "bias_")
        slot = (int(match["level"] or 0), match["reverse"] or "", name)
        if found.setdefault(slot, match.string) != match.string:
            raise ValueError(
                f"from_torch: {found[slot]!r} and {match.string!r} name the same weight."
            )

    # PyTorch gives every level and direction the same set of weights.
    levels = range(1 + max(level for level, _, _ in found))
    directions = ["", "_reverse"] if any(match["reverse"] for match in own) else [""]
    names = {"weight_ih", "weight_hh"} | {name for _, _, name in found}
    if names & {"bias_ih", "bias_hh"}:
        names |= {"bias_ih", "bias_hh"}
    is_cell = not any(match["level"] for match in own)
    missing = [
        f"{prefix}{name}{'' if is_cell else f'_l{level}'}{direction}"
        for level in levels
        for direction in directions
        for name in sorted(names)
        if (level, direction, name) not in found
    ]
    if missing:
        raise ValueError(
            f"from_torch: missing {listing(missing)}. Found {listing(found.values())}."
        )
    return [
        [{name: found[level, direction, name] for name in names} for direction in directions]
        for level in levels
    ]


def _refuse_strays(keys: Iterable[str], prefix: str) -> None:
    """Refuses entries that belong to the layer but have no place in ours.

    Behind a module's dot everything is the layer's. Other prefixes are shared with other arrays.
    """
    strays = [
        key
        for key in keys
        if key.startswith(prefix)
        and not WEIGHT_KEY.fullmatch(key)
        and (prefix.endswith(".") or _LOOKALIKE.match(key, len(prefix)))
    ]
    if strays:
        raise ValueError(
            f"from_torch: the layer also has {listing(strays)}, which PyTorch's own LSTM, GRU and "
            "RNN do not. Make any pruning or weight norm permanent first; if these entries do not "
            "change what the layer computes, leave them out."
        )
