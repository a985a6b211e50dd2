"""Finds one recurrent layer among the names in a PyTorch checkpoint."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from jaxrnn.convert._messages import listing

Keys = dict[str, str]
"""For one layer and direction: from a cell's name for a weight, like `weight_ih`, to its key."""

# Cells have no `_l0`, and weights written out by hand often have the short names `w_ih`, `b_ih`.
WEIGHT_KEY = re.compile(
    r"(?P<prefix>(.*[._/])?)(?P<name>(weight|w)_(ih|hh|hr)|(bias|b)_(ih|hh))"
    r"(_l(?P<level>\d{1,4}))?(?P<reverse>_reverse)?"
)
_PACKED_KEY = re.compile(
    r"(?P<prefix>(.*\.)?)(_all_weight_values\.0\.param|_packed_weight_(ih|hh))"
)
# What pruning, weight norm, weight dropout and adapters call their versions of a weight, and what
# cells of other designs call the parts that act on one, like `ln_hh.weight`.
MENTIONS_WEIGHT = re.compile(
    r"(parametrizations\.)?[^.]*(_ih|_hh|(weight|w)_hr)(?![a-z])|lora_|peephole"
)
COPIES = (
    "which may replace a weight or act on its product, as in weight dropout. Pass a state dict of "
    "only the weights that the layer computes with, under PyTorch's names."
)
# What a model's other parts are called, like `embedding.weight`, `fc2.bias` and `w_out`.
_OTHER_PART = re.compile(
    r"((w|b|weight|bias)_)?"
    r"(emb(ed(ding)?)?s?|head|out(put)?|fc|linear|dense|classifier|logits|encoder|decoder"
    r"|vocab|epoch|step|loss|optimizer(_state_dict)?)s?_?\d*"
    r"([._](w|b|weight|bias)|\.(\d+|state)\..*)?"
)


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


def find_keys(entries: Mapping[str, Any], prefix: str) -> list[list[Keys]]:
    """The keys of the chosen layer, by level and then direction, with none missing."""
    packed = {key: match["prefix"] for key in entries if (match := _PACKED_KEY.fullmatch(key))}
    weights = [m for key in entries if key not in packed and (m := WEIGHT_KEY.fullmatch(key))]
    prefixes = dict.fromkeys([*(match["prefix"] for match in weights), *packed.values()])
    prefix = choose_prefix(prefixes, prefix, entries)
    if prefix in packed.values():
        raise ValueError(
            f"from_torch: the layer {prefix!r} is quantised, and a state dict holds its weights "
            "packed. Load it into its module, and pass the module."
        )
    refuse_copies_above(entries, prefix)
    _refuse_strays(entries, prefix)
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


def refuse_copies_above(keys: Collection[str], prefix: str) -> None:
    """Refuses a layer whose wrappers hold versions of its weights: its own may be out of date."""
    wrappers = [prefix[:end] for end in range(len(prefix)) if end == 0 or prefix[end - 1] == "."]
    copies = [
        key
        for key in _outside_layers(keys)
        if not key.startswith(prefix)
        and any(key.startswith(w) and MENTIONS_WEIGHT.match(key, len(w)) for w in wrappers)
    ]
    if copies:
        raise ValueError(f"from_torch: above {prefix!r} there is {listing(copies)}, {COPIES}")


def _refuse_strays(entries: Mapping[str, Any], prefix: str) -> None:
    """Refuses entries beside the weights, unless they are known to be no part of the layer."""
    own = {key: m for key in entries if (m := WEIGHT_KEY.fullmatch(key)) and m["prefix"] == prefix}
    beside = [key for key in entries if key.startswith(prefix) and key not in own]
    if not prefix.endswith("."):
        # No module's dot fences the layer in, so the rest of a checkpoint may lie beside it.
        outside = set(_outside_layers(entries))
        beside = [key for key in beside if key in outside and _is_array(entries[key])]
        # But `weight_ih` at the root is how a cell saves itself, with whatever else it uses.
        if "weight_ih" not in own:
            beside = [key for key in beside if not _OTHER_PART.fullmatch(key, len(prefix))]
    if beside:
        raise ValueError(
            f"from_torch: the layer also has {listing(beside)}, which PyTorch's own LSTM, GRU and "
            "RNN do not. For pruning or weight norm, pass the module itself. If these entries do "
            "not change what the layer computes, leave them out."
        )


def _outside_layers(keys: Collection[str]) -> list[str]:
    """The keys that are not weights of a layer. It takes both matrices to make a layer."""
    weights = {key: match for key in keys if (match := WEIGHT_KEY.fullmatch(key))}
    matrices = {(m["prefix"], m["name"][-2:]) for m in weights.values() if m["name"][0] == "w"}
    layers = {prefix for prefix, _ in matrices if {(prefix, "ih"), (prefix, "hh")} <= matrices}
    return [key for key in keys if key not in weights or weights[key]["prefix"] not in layers]


def _is_array(value: Any) -> bool:
    """None stands for an array that was left unread."""
    return value is None or hasattr(value, "shape")
