"""What the released version wrote still loads, and gives the results that it gave."""

import pickle

import jax
import numpy as np
import pytest
from support import assert_close
from write_released import EXPORTED, LAYERS, RELEASED, by_path, call, results


def arrays(file_name):
    with np.load(RELEASED / file_name) as file:
        return dict(file)


def restored(name):
    """Today's layer, with the checkpoint's arrays."""
    template, saved = jax.eval_shape(LAYERS[name]), arrays(f"{name}.weights.npz")
    wanted = by_path(template)
    assert {k: (w.shape, w.dtype) for k, w in saved.items()} == {
        k: (w.shape, w.dtype) for k, w in wanted.items()
    }
    return jax.tree.unflatten(jax.tree.structure(template), [saved[path] for path in wanted])


@pytest.mark.parametrize("name", LAYERS)
def test_a_checkpoint_gives_its_results(name):
    assert_close(results(name, call, restored(name)), arrays(f"{name}.results.npz"))


@pytest.mark.parametrize("name", LAYERS)
def test_a_pickle_holds_the_layer_of_its_checkpoint(name):
    layer, expected = pickle.loads((RELEASED / f"{name}.pickle").read_bytes()), restored(name)
    assert jax.tree.structure(layer) == jax.tree.structure(expected)
    np.testing.assert_equal(by_path(layer), by_path(expected))


@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_program_gives_its_results(name):
    program = jax.export.deserialize(bytearray((RELEASED / f"{name}.exported").read_bytes()))
    assert "jaxrnn_fwd_v1" in program.mlir_module()

    def run(layer, *rest):
        return program.call(jax.tree.leaves(layer), *rest)

    assert_close(results(name, run, restored(name)), arrays(f"{name}.results.npz"))
