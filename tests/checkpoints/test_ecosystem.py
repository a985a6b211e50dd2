"""Layers and modules with Optax, Orbax and Equinox."""

import equinox as eqx
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import reference
from catalogue import LAYERS, C, K, X
from flax import linen, nnx
from support import assert_close, assert_equal, random_layer, random_like

import jaxrnn.linen
import jaxrnn.nnx

INPUT = random_like(X)
OPTIMIZER = optax.adam(0.03)


def loss_of(y):
    """The first unit should copy the first feature."""
    return ((y[..., 0] - 0.5 * np.tanh(INPUT[..., 0])) ** 2).mean()


def trainer(outputs):
    """`train(params, state, steps)`, which also returns each step's loss."""

    @jax.jit
    def step(params, state):
        loss, gradients = jax.value_and_grad(lambda params: loss_of(outputs(params)))(params)
        updates, state = OPTIMIZER.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, loss

    def train(params, state, steps):
        losses = []
        for _ in range(steps):
            params, state, loss = step(params, state)
            losses.append(float(loss))
        return params, state, np.array(losses)

    return train


def through_orbax(directory, tree, template):
    shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, template)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(directory / "checkpoint", tree)
        checkpointer.wait_until_finished()
        return checkpointer.restore(directory / "checkpoint", shapes)


def test_a_layer_trains_with_optax_and_resumes_from_orbax(tmp_path):
    layer, train = LAYERS["composites"](), trainer(lambda layer: layer(INPUT)[1])
    start = layer, OPTIMIZER.init(layer)
    *halfway, first_losses = train(*start, 30)
    restored = through_orbax(tmp_path, tuple(halfway), start)
    resumed = train(*restored, 30)
    assert_equal(resumed, train(*halfway, 30))
    assert resumed[2][-1] < 0.05 * first_losses[0]


def test_every_layer_round_trips_through_orbax(tmp_path):
    layers = {name: build() for name, build in LAYERS.items()}
    assert_equal(through_orbax(tmp_path, layers, layers), layers)


def linen_model(library):
    module = library.RNN(linen.GRUCell(K))
    return module.init(jax.random.key(0), INPUT), lambda variables: module.apply(variables, INPUT)


def nnx_model(library):
    module = library.RNN(nnx.OptimizedLSTMCell(C, K, rngs=nnx.Rngs(0)))
    graph, params, rest = nnx.split(module, nnx.Param, ...)
    return params, lambda params: nnx.merge(graph, params, rest, copy=True)(INPUT)


@pytest.mark.parametrize(
    ("build", "flax", "ours"),
    [(linen_model, linen, jaxrnn.linen), (nnx_model, nnx, jaxrnn.nnx)],
    ids=["linen", "nnx"],
)
def test_a_checkpoint_of_flaxs_rnn_goes_on_training_in_ours(tmp_path, build, flax, ours):
    (params, flax_outputs), (fresh, our_outputs) = build(flax), build(ours)
    train_in_flax = trainer(flax_outputs)
    *halfway, _ = train_in_flax(params, OPTIMIZER.init(params), 5)
    restored = through_orbax(tmp_path, tuple(halfway), (fresh, OPTIMIZER.init(fresh)))
    losses = trainer(our_outputs)(*restored, 10)[2]
    assert_close(losses, train_in_flax(*halfway, 10)[2])
    assert losses[-1] < losses[0]


class Tagger(eqx.Module):
    rnn: jaxrnn.GRU
    activation: object

    def __call__(self, sequence):
        return self.activation(self.rnn(sequence)[1])


def test_a_layer_works_inside_an_equinox_module(tmp_path):
    def build(seed):
        return Tagger(random_layer("gru", C, K, seed=seed), jax.numpy.negative)

    eqx.tree_serialise_leaves(tmp_path / "tagger.eqx", build(0))
    model = eqx.tree_deserialise_leaves(tmp_path / "tagger.eqx", build(1))
    assert_equal(model.rnn, build(0).rnn)
    total = eqx.filter_grad(lambda model: jax.vmap(model)(INPUT).sum())
    cotangents = np.zeros((X.shape[0], K)), -np.ones((*X.shape[:2], K))
    expected = reference.values_and_gradients(model.rnn, INPUT, cotangents[0], cotangents)
    assert_close(eqx.filter_jit(total)(model).rnn, expected["gradients"][0])
