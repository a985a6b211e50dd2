"""Builds ONNX models of one recurrent node, and runs layers by ONNX's conventions."""

import jax
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from support import random_like

N, T, C, K = 4, 7, 3, 5
ROLES = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")


def random_weights(operator, roles="WRB", directions=1):
    rows = K * {"LSTM": 4, "GRU": 3, "RNN": 1}[operator]
    shapes = {"W": (rows, C), "R": (rows, K), "B": (2 * rows,), "P": (3 * K,)}
    zeros = {role: np.zeros((directions, *shapes[role]), np.float32) for role in roles}
    return random_like(zeros, scale=lambda shape: 0.4)


def make_node(operator, given, outputs=("Y",), **attributes):
    """A node whose inputs are named after their roles."""
    roles = ROLES if operator == "LSTM" else ROLES[:6]
    inputs = [role if role == "X" or role in given else "" for role in roles]
    return helper.make_node(operator, inputs, outputs, hidden_size=K, **attributes)


def make_graph(nodes, stored=None, inputs=("X",)):
    def declared(name):
        dtype = TensorProto.INT32 if name == "sequence_lens" else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, dtype, None)

    tensors = [numpy_helper.from_array(array, name) for name, array in (stored or {}).items()]
    outputs = [declared(name) for name in nodes[-1].output if name]
    return helper.make_graph(nodes, "graph", list(map(declared, inputs)), outputs, tensors)


def make_model(*arguments, opset=17, functions=(), **options):
    graph = make_graph(*arguments, **options)
    return helper.make_model(graph, opset_imports=opsets(opset), functions=functions, ir_version=10)


def opsets(version):
    versions = {"": version, "local": 1, "com.microsoft": 1}
    return [helper.make_opsetid(*entry) for entry in versions.items()]


def run_in_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    return session.run(None, inputs)


def random_x(shape=(T, N, C)):
    return random_like(np.zeros(shape, np.float32), seed=1)


def run_as_node(layer, inputs, layout=0):
    """The node's outputs Y, Y_h and, for an LSTM, Y_c, from its inputs by role."""
    zeros = layer.initial_carry(inputs["X"].shape[1 - layout])
    directions = layer.output_size // jax.tree.leaves(zeros)[0].shape[-1]
    parts = jax.tree.leaves(zeros)
    roles = ("initial_h", "initial_c")[: len(parts) // directions]
    # Our leaves go direction by direction, with c before h.
    slices = {role: slice(len(roles) - 1 - i, None, len(roles)) for i, role in enumerate(roles)}
    for role in inputs.keys() & slices.keys():
        parts[slices[role]] = np.moveaxis(inputs[role], layout, 0)
    carry, y = layer(
        inputs["X"],
        jax.tree.unflatten(jax.tree.structure(zeros), parts),
        lengths=inputs.get("sequence_lens"),
        time_major=not layout,
        implementation="ffi",
    )
    states = [np.stack(jax.tree.leaves(carry)[part], layout) for part in slices.values()]
    return [np.stack(np.split(np.asarray(y), directions, -1), 1 + layout), *states]
