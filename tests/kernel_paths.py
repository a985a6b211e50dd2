"""Asserts which path the kernels took. ffi/runtime/paths.h has their names."""

import contextlib

from jaxrnn._runtime import _native


@contextlib.contextmanager
def taking(*paths, never=()):
    """The block, which must wait for its results, takes all of `paths` and none of `never`."""
    _native.take_paths()
    yield
    taken = set(_native.take_paths())
    assert taken >= set(paths) and not taken & set(never), f"The kernels took {sorted(taken)}."
