"""Cells that no layer computes: Flax's scan runs them, and conversion refuses them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from flax_support import FLAVOURS, LENGTHS, C, K, N, T, X, assert_same_as_flax
from support import assert_close

import jaxrnn.linen
from jaxrnn._flax.cells import layer_from_cell


def doubling_subclass(flavour):
    class Doubling(flavour.flax.SimpleCell):
        def __call__(self, carry, x):
            return super().__call__(carry, 2 * x)

    return flavour.cell(Doubling)


def test_a_subclass_warns_once_and_matches_flax(flavour):
    theirs = flavour.model(flavour.flax.RNN(doubling_subclass(flavour)))
    rnn = flavour.ours.RNN(doubling_subclass(flavour))
    with pytest.warns(UserWarning, match="cannot fuse Doubling: it is a subclass of SimpleCell"):
        ours = flavour.model(rnn)
        options = {"seq_lengths": LENGTHS, "time_major": True, "return_carry": True}
        assert_same_as_flax(ours, theirs, X.swapaxes(0, 1), **options)
    with pytest.warns(UserWarning) as caught:
        jax.eval_shape(ours.call, ours.params, X)
    assert len(caught) == 1


def test_a_cell_with_several_feature_axes_matches_flax():
    def run(library):
        rnn = library.RNN(linen.ConvLSTMCell(2, (2,)), return_carry=True)
        call = functools.partial(rnn.init_with_output, seq_lengths=np.full(N, T))
        return jax.jit(call)(jax.random.key(0), X[..., None])

    with pytest.warns(UserWarning, match="cannot fuse ConvLSTMCell: it is not Flax's LSTMCell"):
        assert_close(run(jaxrnn.linen), run(linen))


def test_parameters_for_each_step_are_left_to_flax():
    per_step = {"variable_axes": {"params": 0}, "variable_broadcast": False}
    rnn = jaxrnn.linen.RNN(linen.SimpleCell(K), split_rngs={"params": True}, **per_step)
    with pytest.warns(UserWarning, match="each step its own parameters"):
        variables = jax.eval_shape(rnn.init, jax.random.key(0), X)
    assert variables["params"]["cell"]["i"]["kernel"].shape == (T, C, K)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"implementation": "ffi"}, {}, "gate_fn is hard_sigmoid, not sigmoid.*'ffi'"),
        ({}, {"mask": np.ones((N, T), bool)}, "not with mask"),
        ({}, {"resets": np.ones((N, T), bool)}, "not with resets"),
    ],
)
def test_what_flaxs_scan_cannot_honour_is_an_error(flavour, options, arguments, message):
    rnn = flavour.ours.RNN(flavour.cell("GRUCell", gate_fn=linen.hard_sigmoid), **options)
    with pytest.raises(ValueError, match=message):
        model = flavour.model(rnn, **arguments)
        model.call(model.params, X, **arguments)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("GRUCell", {"activation_fn": linen.relu}, "activation_fn is relu, not tanh"),
        ("SimpleCell", {"activation_fn": linen.gelu}, "activation_fn is gelu"),
        ("GRUCell", {"dtype": jnp.complex64}, "dtype is complex64"),
    ],
)
def test_conversion_names_what_it_refuses(flavour, name, options, message):
    with pytest.raises(ValueError, match=message):
        layer_from_cell(flavour.cell(name, **options))


def test_an_edited_nnx_cell_is_refused():
    cell = FLAVOURS["nnx"].cell("GRUCell")
    cell.dense_h.dtype = jnp.bfloat16
    with pytest.raises(ValueError, match="dense_h has a custom dtype"):
        layer_from_cell(cell)
    cell.dense_i = nnx.LoRALinear(C, 3 * K, lora_rank=1, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match="dense_i is a LoRALinear"):
        layer_from_cell(cell)


@pytest.mark.parametrize("params", [None, {"params": {"cell": {}}}])
def test_a_linen_cell_needs_its_own_parameters(params):
    with pytest.raises(ValueError, match=r"with the keys \['h', 'i'\], got"):
        layer_from_cell(linen.SimpleCell(K), params)
