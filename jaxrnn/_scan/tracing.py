"""Traces a call of any function, whatever it takes and returns."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax


def trace(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., Any]]:
    """The jaxpr of this call, and a function that makes the call's result from the jaxpr's.

    The arguments become the jaxpr's constants, so `fun` sees them just as they are.
    """
    call = _NnxCall(fun, (args, kwargs))
    leaves: list[Any] = []
    structures = []

    def flat() -> list[Any]:
        found, structure = jax.tree.flatten(call())
        structures.append(structure)
        leaves.extend(_TRACED if isinstance(leaf, jax.core.Tracer) else leaf for leaf in found)
        return [leaf for leaf in found if isinstance(leaf, jax.core.Tracer)]

    def finish(arrays: Sequence[Any]) -> Any:
        given = iter(arrays)
        filled = [next(given) if leaf is _TRACED else leaf for leaf in leaves]
        return call.finish(*jax.tree.unflatten(structures[0], filled))

    return jax.make_jaxpr(flat)(), finish


_TRACED = object()


class _NnxCall:
    """NNX refuses changes to an object from outside the trace. So copies change, and then it."""

    def __init__(self, fun: Callable[..., Any], arguments: Any) -> None:
        self.fun = fun
        self.nnx: Any = sys.modules.get("flax.nnx")
        self.leaves, self.structure = jax.tree.flatten(arguments, is_leaf=self._is_object)
        self.arguments = arguments
        self.objects = tuple(filter(self._is_object, self.leaves))

    def _is_object(self, leaf: Any) -> bool:
        return self.nnx is not None and isinstance(leaf, self.nnx.Pytree | self.nnx.Variable)

    def __call__(self) -> tuple[Any, dict[int, Any]]:
        """The result, and the new values of the variables that have changed."""
        if not self.objects:
            return self.fun(*self.arguments[0], **self.arguments[1]), {}
        copies = self.nnx.clone(self.objects)
        variables = self._variables(copies)
        before = [variable.get_raw_value() for variable in variables]
        each = iter(copies)
        leaves = [next(each) if self._is_object(leaf) else leaf for leaf in self.leaves]
        args, kwargs = jax.tree.unflatten(self.structure, leaves)
        result = self.fun(*args, **kwargs)
        if list(map(id, self._variables(copies))) != list(map(id, variables)):
            raise ValueError(
                "A fused function may change the values of an NNX object's variables, but not add, "
                "remove or replace one. Assign to `variable[...]`, or fuse a function further in."
            )
        after = [variable.get_raw_value() for variable in variables]
        return result, {i: new for i, new in enumerate(after) if new is not before[i]}

    def finish(self, result: Any, changes: dict[int, Any]) -> Any:
        variables = self._variables(self.objects) if changes else []
        for i, value in changes.items():
            variables[i].set_raw_value(value)
        return result

    def _variables(self, objects: Any) -> list[Any]:
        nodes = (node for _, node in self.nnx.iter_graph(objects))
        return [node for node in nodes if isinstance(node, self.nnx.Variable)]
