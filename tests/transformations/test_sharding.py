"""Runs the tests that need several devices, in processes of their own."""

import os
import pathlib
import subprocess
import sys

import pytest


@pytest.mark.parametrize("name", ["sharded_batches.py", "sharded_maps.py"])
def test_on_four_devices(name):
    path = pathlib.Path(__file__).with_name(name)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", path],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
