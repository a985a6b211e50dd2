"""Recognises PyTorch's own recurrent modules in TorchScript, which hides their classes."""

from typing import Any

_HOME = "__torch__.torch.nn.modules.rnn."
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
_NO_ARITHMETIC = ("size", "Int", "zeros", "squeeze", "unsqueeze", "index_select")


def is_own_script(torch: Any, module: Any) -> bool:
    """Whether `module` is compiled from PyTorch's own class, or traced from it alone."""
    if not isinstance(module, torch.jit.ScriptModule):
        return False
    if not module._c._type().qualified_name().startswith(_HOME):
        return False
    return not _is_traced(module) or all(trace in _TRACES for trace in _traces(module))


def traced_nonlinearity(module: Any) -> str | None:
    """A trace keeps no options, but a plain RNN's shows which activation ran."""
    return next((_TRACES[trace] for trace in _traces(module)), None) if _is_traced(module) else None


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
