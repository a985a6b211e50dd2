"""ONNX Runtime's LSTM and GRU operators, for inference.

The weights are constants of the model, so they are packed once, and y is allocated once.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.cases import Arrays, Case, Data
from benchmarks.contestants import Entry, reorder_gates, swap_major
from benchmarks.timing import sampler
from benchmarks.worker import core_count


def version() -> str:
    return onnxruntime.__version__


def _constants(case: Case, weights: Arrays) -> Arrays:
    orders = ("ifgo", "iofg") if case.cell == "lstm" else ("rzn", "zrn")
    kernel, recurrent_kernel, bias = (
        reorder_gates(weights[name], *orders) for name in ("kernel", "recurrent_kernel", "bias")
    )
    biases = np.concatenate([bias, np.zeros_like(bias)])
    biases[-case.shape.hidden :] = weights.get("candidate_bias", 0)
    return {"W": kernel.T[None], "R": recurrent_kernel.T[None], "B": biases[None]}


def make_model(case: Case, weights: Arrays) -> bytes:
    _, batch, inputs, hidden, steps = case.shape
    constants = _constants(case, weights)
    node = helper.make_node(
        "LSTM" if case.cell == "lstm" else "GRU", ["x", *constants], ["y"], hidden_size=hidden
    )
    if case.cell == "gru":
        node.attribute.append(helper.make_attribute("linear_before_reset", 1))
    graph = helper.make_graph(
        [node],
        case.cell,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [steps, batch, inputs])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [steps, 1, batch, hidden])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    # The oldest format that will do: `onnx` may be newer than the runtime.
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 14)])
    return model.SerializeToString()


def entries(case: Case, data: Data) -> Iterator[Entry]:
    if case.training:
        return
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(
        make_model(case, data.weights), options, providers=["CPUExecutionProvider"]
    )
    _, batch, _, hidden, steps = case.shape
    y = onnxruntime.OrtValue.ortvalue_from_shape_and_type([steps, 1, batch, hidden], np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", swap_major(data.x))
    binding.bind_ortvalue_output("y", y)
    run = partial(session.run_with_iobinding, binding)

    def results() -> Arrays:
        run()
        return {"y": swap_major(y.numpy()[:, 0])}

    yield Entry("bound buffers", sampler(run), results)
