"""Reads checkpoints, in memory or on disk, into one flat dict. No file gets to run code."""

import os
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrnn.convert._messages import require, type_name

Entries = dict[str, Any]
Filter = Callable[[str], object]


def read_entries(source: Any, is_wanted: Filter) -> Entries:
    """Every entry of `source`, with the keys of nested dicts joined by dots.

    A file may hold a large model around a small recurrent layer, so entries whose names are not
    wanted may be left unread, as None.
    """
    if isinstance(source, Mapping):
        return _flatten(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            "from_torch: source must be a PyTorch module, a state dict or a path, "
            f"got {type_name(source)}."
        )
    path = Path(source)
    if not path.is_file():
        raise FileNotFoundError(f"from_torch: there is no file {path}.")
    if path.suffix.lower() == ".npz":
        return _read_npz(path, is_wanted)
    if path.suffix.lower() == ".safetensors":
        return _read_safetensors(path, is_wanted)
    # torch.save has no suffix of its own: .pt, .pth, .pth.tar, .bin and .ckpt are all common.
    return _flatten(_read_torch(path))


def _flatten(nested: Mapping[Any, Any], prefix: str = "") -> Entries:
    entries: Entries = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            entries |= _flatten(value, f"{prefix}{key}.")
        else:
            entries[f"{prefix}{key}"] = value
    return entries


def _read_npz(path: Path, is_wanted: Filter) -> Entries:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return {name: file[name] if is_wanted(name) else None for name in file}
    except (zipfile.BadZipFile, ValueError) as error:
        raise ValueError(f"from_torch: cannot read {path} as NumPy arrays: {error}") from error


def _read_safetensors(path: Path, is_wanted: Filter) -> Entries:
    safetensors = require("safetensors", f"from_torch: reading {path.name}")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) if is_wanted(name) else None for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(f"from_torch: cannot read {path} as safetensors: {error}") from error


def _read_torch(path: Path) -> Mapping[Any, Any]:
    torch = require("torch", f"from_torch: {path.name} is not .npz or .safetensors, so reading it")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise ValueError(
            f"from_torch: cannot load {path} as weights only. Expected a complete .npz or "
            ".safetensors file, or a dict of tensors written by torch.save. If it holds a whole "
            "model or other objects and you trust it, load it with PyTorch and pass the result."
        ) from error
    if not isinstance(saved, Mapping):
        raise ValueError(f"from_torch: {path} must hold a state dict, got {type_name(saved)}.")
    return saved
