"""ONNX Runtime's LSTM and GRU operators, for inference.

The weights are constants of the model, so they are packed once, and y is allocated once.
"""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import onnxruntime
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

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


def _states(case: Case) -> list[str]:
    """The parts of the carry that is passed on."""
    if not case.serving:
        return []
    return ["h", "c"] if case.cell == "lstm" else ["h"]


def make_model(case: Case, weights: Arrays) -> bytes:
    _, batch, inputs, hidden, steps = case.shape
    constants = _constants(case, weights)
    states = _states(case)
    new_states = [f"new_{name}" for name in states]
    node = helper.make_node(
        "LSTM" if case.cell == "lstm" else "GRU",
        ["x", *constants, *(["", *states] if states else [])],
        ["y", *new_states],
        hidden_size=hidden,
    )

    def floats(names: list[str], *shape: int) -> list[ValueInfoProto]:
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]

    if case.cell == "gru":
        node.attribute.append(helper.make_attribute("linear_before_reset", 1))
    graph = helper.make_graph(
        [node],
        case.cell,
        floats(["x"], steps, batch, inputs) + floats(states, 1, batch, hidden),
        floats(["y"], steps, 1, batch, hidden) + floats(new_states, 1, batch, hidden),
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
    x, states = swap_major(data.x), _states(case)
    # Two sets of buffers take turns as the carry that is read and the one that is written.
    carries = np.zeros((2, len(states), 1, batch, hidden), np.float32)
    bindings = [session.io_binding(), session.io_binding()]
    for binding, old, new in zip(bindings, carries, carries[::-1], strict=True):
        binding.bind_cpu_input("x", x)
        binding.bind_ortvalue_output("y", y)
        for name, before, after in zip(states, old, new, strict=True):
            binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(before))
            binding.bind_ortvalue_output(
                f"new_{name}", onnxruntime.OrtValue.ortvalue_from_numpy(after)
            )
    turns = cycle(bindings)

    def run() -> None:
        session.run_with_iobinding(next(turns))

    def results() -> Arrays:
        carries.fill(0)
        run()
        run()
        return {"y": swap_major(y.numpy()[:, 0])}

    yield Entry("bound buffers", sampler(run), results)
