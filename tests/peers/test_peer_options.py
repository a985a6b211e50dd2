"""The layers' options against ONNX Runtime and Keras, with the weights moved by hand."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import dataclasses

import jax
import keras
import numpy as np
import onnxruntime
import pytest
from onnx_support import C, K, N, T, make_model, make_node
from support import assert_close, random_inputs, random_layer

import jaxrnn
from jaxrnn.convert import reorder_gates

ONNX = {
    "lstm_peephole": ("LSTM", "ifgo", "iofg"),
    "gru": ("GRU", "rzn", "zrn"),
    "classic_gru": ("GRU", "rzn", "zrn"),
    "rnn_tanh": ("RNN", "h", "h"),
}


@pytest.mark.parametrize("name", ONNX)
def test_clip_and_activations_equal_onnx_runtimes(name):
    operator, ours, theirs = ONNX[name]
    layer, attributes = random_layer(name, C, K, clip=0.7), {"clip": 0.7}
    if operator != "RNN":
        layer = dataclasses.replace(layer, gate_activation="hard_sigmoid", activation="softsign")
        attributes |= {"activation_alpha": [1 / 6], "activation_beta": [0.5]}
        attributes["activations"] = ["HardSigmoid", "Softsign"]
    recurrent_bias = np.zeros_like(layer.bias)
    if name == "gru":
        recurrent_bias[2 * K :], attributes["linear_before_reset"] = layer.candidate_bias, 1
    weights = layer.kernel, layer.recurrent_kernel, layer.bias, recurrent_bias
    w, r, *biases = (reorder_gates(np.asarray(weight), ours, theirs) for weight in weights)
    stored = {"W": w.T[None], "R": r.T[None], "B": np.concatenate(biases)[None]}
    if operator == "LSTM":
        layer = dataclasses.replace(layer, output_activation="relu")
        attributes["activations"].append("Relu")
        stored["P"] = np.asarray(layer.peephole)[[0, 2, 1]].reshape(1, -1)
    model = make_model([make_node(operator, stored, **attributes)], stored)
    x = 2 * random_inputs(layer, (N,), T, time_major=True)[0]
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": x})
    assert_close(layer(x, time_major=True, implementation="ffi")[1], y[:, 0])


@pytest.mark.parametrize(("merge", "mode"), [("mean", "ave"), ("product", "mul")])
def test_activations_and_merges_have_kerass_values_and_gradients(merge, mode):
    options = {"activation": "elu", "gate_activation": "hard_sigmoid"}
    halves = [random_layer("lstm", C, K, seed=seed, **options) for seed in range(2)]
    layer = jaxrnn.Bidirectional(*halves, merge=merge)
    x, _, (_, dy) = random_inputs(layer, (N,), T)
    peer = keras.layers.LSTM(
        K, "elu", "hard_sigmoid", return_sequences=True, recurrent_initializer="zeros"
    )
    peer = keras.layers.Bidirectional(peer, merge_mode=mode)
    peer.build(x.shape)

    def theirs(layer, x):
        rest = [variable.value for variable in peer.non_trainable_variables]
        return peer.stateless_call(jax.tree.leaves(layer), rest, x)[0]

    def with_gradients(function):
        y, pullback = jax.vjp(function, layer, x)
        return y, pullback(dy)

    ours = with_gradients(lambda layer, x: layer(x, implementation="ffi")[1])
    with jax.numpy_rank_promotion("allow"):
        assert_close(ours, with_gradients(theirs))
