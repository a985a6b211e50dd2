"""For what is fixed when a process starts, and for what could hang or crash one."""

import os
import subprocess
import sys

TIMEOUT = 300
"""Seconds after which a process counts as deadlocked. Each needs only a few."""


def run_python(*arguments, **environment):
    """Runs Python with this process's import path, and none of its settings for jaxrnn."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("JAXRNN_")}
    own = {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"}
    # Optimising these small programs would take longer than running them.
    own["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    return subprocess.run(
        [sys.executable, *arguments],
        env=inherited | own | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
