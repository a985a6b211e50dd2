"""Recognises PyTorch's own recurrent modules where TorchScript or an export hides the class."""

from typing import Any

from jaxrnn.convert._torch_names import WEIGHT_KEY

_HOME = "__torch__.torch.nn.modules.rnn."
_QUANTISED_HOME = "__torch__.torch.ao.nn.quantized.dynamic.modules.rnn."
_OPERATORS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# A trace records whatever ran, hooks included. These are the traces of the modules alone.
_TRACES = {
    "lstm": None,
    "gru": None,
    "rnn_tanh": "tanh",
    "rnn_relu": "relu",
    "linear linear add_ unsafe_chunk sigmoid_ sigmoid_ tanh_ sigmoid_ mul mul add_ tanh mul": None,
    "linear unsafe_chunk linear unsafe_chunk add_ sigmoid_ add_ sigmoid_ mul_ add tanh_ sub mul_ "
    "add_": None,
    "linear linear add_ tanh": "tanh",
    "linear linear add_ relu": "relu",
}
_NO_ARITHMETIC = ("size", "Int", "zeros", "squeeze", "unsqueeze", "select", "index_select")


def is_own_script(torch: Any, module: Any) -> bool:
    """Whether `module` is compiled from PyTorch's own class, or traced from it alone."""
    if not _script_class(torch, module).startswith(_HOME):
        return False
    return not _is_traced(module) or all(trace in _TRACES for trace in _traces(module))


def is_quantised_script(torch: Any, module: Any) -> bool:
    name = _script_class(torch, module)
    return name.startswith(_QUANTISED_HOME) and not name.endswith("PackedParameter")


def exported_operator(torch: Any, model: Any, prefix: str) -> str | None:
    """The recurrent operator of an exported `model` that alone uses the weights under `prefix`.

    It has to take them all, untouched and in the order in which the module had them.
    """
    if not isinstance(model, torch.fx.GraphModule):
        return None
    names = (name for name, _ in model.named_parameters() if name.startswith(prefix))
    own = [name for name in names if WEIGHT_KEY.fullmatch(name) and "." not in name[len(prefix) :]]
    weights = [node for node in model.graph.nodes if node.op == "get_attr" and node.target in own]
    calls = {user for weight in weights for user in weight.users}
    for call in calls:
        if [node.target for node in call.all_input_nodes if node in weights] != own:
            return None
    operators = {str(call.target).rpartition(".")[0] for call in calls}
    known = (name + suffix for name in _OPERATORS for suffix in ("", "_cell"))
    return next((name for name in known if operators == {f"aten.{name}"}), None)


def traced_nonlinearity(module: Any) -> str | None:
    """A trace keeps no options, but a plain RNN's shows which activation ran."""
    return next((_TRACES[trace] for trace in _traces(module)), None) if _is_traced(module) else None


def _script_class(torch: Any, module: Any) -> str:
    return module._c._type().qualified_name() if isinstance(module, torch.jit.ScriptModule) else ""


def _is_traced(module: Any) -> bool:
    return not hasattr(module, "hidden_size")


def _traces(module: Any) -> list[str]:
    """The arithmetic of each call that was traced."""
    traces = []
    for method in module._c._method_names():
        kinds = (node.kind() for node in module._c._get_method(method).inlined_graph.nodes())
        names = (k.removeprefix("aten::") for k in kinds if not k.startswith("prim::"))
        traces.append(" ".join(name for name in names if name not in _NO_ARITHMETIC))
    return traces
