"""Committed checkpoints still load, and give the results that the float64 reference gave."""

import jax
import numpy as np
import pytest
from catalogue import LAYERS, MODULES, SAVED, by_path, linen_module, nnx_module
from flax import nnx
from support import assert_close


def assert_loads_and_runs(name, template, call):
    with np.load(SAVED / f"{name}.npz") as file:
        saved = dict(file)
    wanted = by_path({"weights": template})
    weights, x = [saved.pop(path) for path in wanted], saved.pop("x")
    assert [(w.shape, w.dtype) for w in weights] == [(w.shape, w.dtype) for w in wanted.values()]
    result = jax.jit(call)(jax.tree.unflatten(jax.tree.structure(template), weights), x)
    carry, y = result if isinstance(result, tuple) else (None, result)
    assert_close(by_path({"carry": carry, "y": y}), saved)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    assert_loads_and_runs(name, LAYERS[name](), lambda layer, x: layer(x))


@pytest.mark.parametrize("name", MODULES)
def test_linen_module(name):
    module, shapes = linen_module(name)
    assert_loads_and_runs(name, shapes, lambda params, x: module.apply({"params": params}, x))


@pytest.mark.parametrize("name", MODULES)
def test_nnx_module(name):
    graph, state = nnx.split(nnx_module(name))
    assert_loads_and_runs(
        name, nnx.to_pure_dict(state), lambda params, x: nnx.merge(graph, params)(x)
    )
