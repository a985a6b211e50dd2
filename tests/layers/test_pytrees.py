"""Layers as immutable pytrees."""

import dataclasses
import pickle

import jax
import numpy as np
import optax
import pytest
import reference
from support import assert_close, assert_equal, random_inputs, random_layer

from jaxrnn import Bidirectional, Reversed, Stack


@pytest.fixture(scope="module")
def model():
    both = Bidirectional(random_layer("lstm_projection"), random_layer("classic_gru"))
    return Stack([both, Reversed(random_layer("rnn_leaky_relu", 10, 7))], dropout=0.5)


def test_constructor_arguments_are_the_leaf_paths(model):
    assert [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(model)] == [
        *(f".layers[0].forward.{n}" for n in ("kernel", "recurrent_kernel", "bias", "projection")),
        *(f".layers[0].backward.{n}" for n in ("kernel", "recurrent_kernel", "bias")),
        *(f".layers[1].layer.{n}" for n in ("kernel", "recurrent_kernel", "bias")),
    ]


def test_repr_shows_shapes_and_options(model):
    assert repr(model.layers[1]) == (
        "Reversed(\n"
        "  layer=SimpleRNN(kernel=float32[10,7], recurrent_kernel=float32[7,7], bias=float32[7], "
        "activation='relu', negative_slope=0.25),\n"
        ")"
    )
    assert "projection=float32[6,4]" in repr(model)
    assert "dropout=0.5" in repr(model)


def test_layers_are_immutable(model):
    assert isinstance(model.layers, tuple)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.layers[0].forward.bias = None


def test_replace_changes_weights_and_options():
    layer = random_layer("rnn_tanh")
    changed = dataclasses.replace(layer, bias=None, activation="sigmoid")
    x, _, _ = random_inputs(layer)
    assert (changed.bias, changed.activation, layer.activation) == (None, "sigmoid", "tanh")
    assert_close(changed(x), reference.run(changed, x))


def test_options_are_part_of_the_structure(model):
    assert jax.tree.structure(model) != jax.tree.structure(dataclasses.replace(model, dropout=0.1))


@pytest.mark.parametrize("placeholder", [None, object(), 0, True, "label", jax.P()], ids=type)
def test_placeholders_can_stand_for_leaves_and_for_none(model, placeholder):
    mapped = jax.tree.map(lambda _: placeholder, model, is_leaf=lambda leaf: leaf is None)
    assert mapped.layers[0].backward.candidate_bias is placeholder
    assert "Bidirectional" in repr(mapped)


def test_sizes_are_read_from_the_trailing_axes(model):
    stacked = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model)
    for layer in (model, stacked, jax.eval_shape(lambda: model)):
        assert (layer.input_size, layer.output_size) == (3, 7)
        assert (layer.layers[0].output_size, layer.layers[0].forward.output_size) == (10, 4)


def test_pickle(model):
    assert_equal(pickle.loads(pickle.dumps(model)), model)


def test_optax_updates_a_layer():
    layer, optimizer = random_layer("gru"), optax.sgd(0.1, momentum=0.9)
    x, carry, (_, dy) = random_inputs(layer)

    @jax.jit
    def train(layer):
        grads = jax.grad(lambda layer: (layer(x)[1] * dy).sum())(layer)
        return optax.apply_updates(layer, optimizer.update(grads, optimizer.init(layer))[0])

    grads = reference.values_and_gradients(layer, x, None, (0 * carry, dy))["gradients"][0]
    assert_close(train(layer), jax.tree.map(lambda w, g: np.asarray(w) - 0.1 * g, layer, grads))
