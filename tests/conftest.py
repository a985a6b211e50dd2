"""Settings for all tests."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).resolve().parents[1]


def update_extension():
    """Rebuilds the extension if it is stale, where this checkout's Makefile has installed it."""
    stamp = Path(sys.prefix, ".built")
    if not stamp.exists() or Path(stamp.read_text().strip()) != ROOT:
        return
    command = ["make", "--silent", f"VENV={sys.prefix}", stamp]
    make = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if make.returncode:
        raise pytest.UsageError(f"ffi/ has changed and does not build:\n{make.stderr}")


# Not in a hook: the conftest.py of a subfolder may import jaxrnn before any hook runs.
update_extension()

# Nothing in jaxrnn may lean on implicit rank promotion, which some users switch off.
jax.config.update("jax_numpy_rank_promotion", "raise")
