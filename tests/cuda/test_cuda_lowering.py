"""What a program for CUDA contains. Lowering needs no GPU."""

import importlib.util
import re

import jax
import numpy as np
import pytest
from support import CELL_KINDS, random_layer

import jaxrnn
from jaxrnn import _runtime

X = np.ones((2, 5, 3), np.float32)


@pytest.fixture
def installed(monkeypatch):
    """Lowering asks only for the handlers' names, so it can do without the extension."""
    if not _runtime.cuda_handlers:
        names = dict.fromkeys(["cuda_fwd", "cuda_bwd", "cuda_upd"])
        monkeypatch.setattr(_runtime, "cuda_handlers", names)


def training(implementation):
    def loss(layer, x):
        return sum(map(jax.numpy.sum, jax.tree.leaves(layer(x, implementation=implementation))))

    return jax.jit(jax.grad(loss, (0, 1)))


def lowered(function, *arguments):
    return function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def targets(text):
    return re.findall(r"custom_call @jaxrnn_(\w+)_v\d+", text)


@pytest.mark.parametrize("cell", [*CELL_KINDS, "dense_tanh"])
def test_insisting_on_kernels_names_the_three_targets(installed, cell):
    text = lowered(training("ffi"), random_layer(cell), X)
    assert sorted(targets(text)) == ["cuda_bwd", "cuda_fwd", "cuda_upd"]
    assert "stablehlo.while" not in text


@pytest.mark.skipif(not _runtime.cuda_handlers, reason="needs the CUDA extension")
def test_the_extension_has_the_targets_that_a_program_names():
    text = lowered(training("ffi"), random_layer("gru"), X)
    assert set(targets(text)) == set(_runtime.cuda_handlers)


def test_int8_names_the_forward_target(installed):
    call = jax.jit(lambda layer, x: jaxrnn.quantize(layer)(x, implementation="ffi"))
    assert targets(lowered(call, random_layer("lstm"), X)) == ["cuda_fwd"]


def test_a_packed_layer_hands_plain_matrices_to_the_forward_target(installed):
    call = jax.jit(lambda layer, x: layer(x, implementation="ffi"))
    text = lowered(call, jaxrnn.pack(random_layer("lstm")), X)
    assert targets(text) == ["cuda_fwd"]
    assert "tensor<1x3x24xf32>" in next(line for line in text.splitlines() if targets(line))


def test_the_default_is_plain_jax_even_with_the_extension(installed):
    text = lowered(training(None), random_layer("lstm"), X)
    assert "custom_call" not in text
    assert text.count("stablehlo.while") == 2


def test_export_takes_symbolic_groups_rows_and_steps(installed):
    layer = random_layer("gru")
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("groups, rows, steps, 3"), np.float32)
    per_group = jax.jit(jax.vmap(training("ffi"), (None, 0)))
    export = jax.export.export(
        per_group, platforms=["cuda"], disabled_checks=jaxrnn.export_checks()
    )
    assert len(targets(export(layer, x).mlir_module())) == 3


def test_insisting_without_the_extension_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(_runtime, "cuda_handlers", {})
    with pytest.raises(ValueError, match="JAXRNN_CUDA=ON"):
        lowered(training("ffi"), random_layer("gru", 3, 7), X)


def test_info_tells_whether_the_extension_is_there():
    assert jaxrnn.info()["cuda"] is (importlib.util.find_spec("jaxrnn._cuda") is not None)


def test_an_extension_that_cannot_load_is_only_a_warning(monkeypatch):
    def import_module(name):
        raise ImportError("libcublas.so.13: cannot open shared object file")

    monkeypatch.setattr(importlib, "import_module", import_module)
    with pytest.warns(UserWarning, match="cannot be loaded: libcublas"):
        assert _runtime._load_cuda_handlers() == {}
