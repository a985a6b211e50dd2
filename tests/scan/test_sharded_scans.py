"""Runs the tests that need several devices, in a process of their own."""

import os
import pathlib
import subprocess
import sys


def test_on_four_devices():
    path = pathlib.Path(__file__).with_name("sharded_scans.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", path]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
