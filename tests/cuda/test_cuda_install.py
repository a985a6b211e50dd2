"""The build finds the cuBLAS of JAX's wheel, though pip hides installed packages from it."""

import pathlib
import shutil
import subprocess
import venv

import pytest

CUBLAS = pathlib.Path(__file__).parents[2] / "ffi/cuda/cublas.cmake"
VERSION = 99
"""One that no machine has."""

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def configure(folder):
    """As in pip's isolated build: the user's Python, and a jaxlib that lies elsewhere."""
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.26)\nproject(find NONE)\n"
        f'include("{CUBLAS}")\nmessage("${{JAXRNN_CUBLAS}} ${{JAXRNN_CUBLAS_HEADERS}}")\n'
    )
    settings = {
        "Python_EXECUTABLE": folder / "env/bin/python",
        "jaxlib_dir": folder / "isolated/jaxlib",
        "cuda_major": VERSION,
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    return subprocess.run(["cmake", *flags, "."], cwd=folder, capture_output=True, text=True)


def test_cublas_is_found_once_its_wheel_is_installed(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    without = configure(tmp_path)
    assert without.returncode != 0 and f"jax[cuda{VERSION}]" in without.stderr

    (site,) = tmp_path.glob("env/lib/*/site-packages")
    wheel = site / f"nvidia/cu{VERSION}"
    library = wheel / f"lib/libcublas.so.{VERSION}"
    for file in (library, wheel / "include/cublas_v2.h"):
        file.parent.mkdir(parents=True)
        file.touch()
    found = configure(tmp_path)
    assert found.returncode == 0 and str(library) in found.stderr, found.stderr
