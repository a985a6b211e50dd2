"""The marked scan under `jvp`, transposition and `vmap`.

JAX does the transforming: each rule traces the transformed equation, marks the scans that come out,
and runs that in its place. So the step needs no derivative of ours, and `custom_jvp` and
`custom_vjp` inside it keep their meaning.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching

from jaxrnn._scan import marking
from jaxrnn._scan.primitive import fused_p


def _run_marked(fun: Callable[[], Any], held: Any, insists: bool) -> Any:
    jaxpr, shapes = jax.make_jaxpr(fun, return_shape=True)()
    if held.eqns[0].primitive.name == "scan":
        marked = marking.mark_derived(jaxpr, insists=insists)
    else:
        marked, _ = marking.mark_scans(jaxpr, insists=insists)
    return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(marked)())


def _of_some(jaxpr: Any, arrays: Sequence[Any], places: Sequence[int]) -> Callable[..., Any]:
    """The jaxpr as a function of the arrays at `places`."""

    def fun(*chosen: Any) -> list[Any]:
        given = dict(zip(places, chosen, strict=True))
        return jaxpr_as_fun(jaxpr)(*(given.get(i, array) for i, array in enumerate(arrays)))

    return fun


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any, insists: bool) -> Any:
    places = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    # Two scans, of which the second is linear: `grad` can then keep one and transpose the other.
    def linearized() -> tuple[list[Any], list[Any]]:
        fun = _of_some(jaxpr, primals, places)
        outputs, linear = jax.linearize(fun, *(primals[i] for i in places))
        return outputs, _unless_zero(linear, [tangents[i] for i in places])

    outputs, changes = _run_marked(linearized, jaxpr, insists)
    zeros = (ad.Zero(aval.to_tangent_aval()) for aval in jaxpr.out_avals)
    return outputs, [zero if x is None else x for x, zero in zip(changes, zeros, strict=True)]


def _unless_zero(linear: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
    """The results of a linear function, with None for those that no input reaches."""
    jaxpr = jax.make_jaxpr(linear)(*inputs)
    reached = set(jaxpr.jaxpr.invars)
    for eqn in jaxpr.eqns:
        if not reached.isdisjoint(filter(_is_variable, eqn.invars)):
            reached.update(eqn.outvars)
    pairs = zip(jaxpr_as_fun(jaxpr)(*inputs), jaxpr.jaxpr.outvars, strict=True)
    return [result if _is_variable(var) and var in reached else None for result, var in pairs]


def _is_variable(atom: Any) -> bool:
    return isinstance(atom, jax.extend.core.Var)


def _transpose(cotangents: Sequence[Any], *arrays: Any, jaxpr: Any, insists: bool) -> list[Any]:
    places = [i for i, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    given = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    if not given:
        return [None] * len(arrays)

    def transposed() -> Any:
        def fun(*linear: Any) -> list[Any]:
            outputs = _of_some(jaxpr, arrays, places)(*linear)
            return [outputs[i] for i in given]

        examples = (ad.zeros_like_aval(arrays[i].aval) for i in places)
        return jax.linear_transpose(fun, *examples)([cotangents[i] for i in given])

    results = dict(zip(places, _run_marked(transposed, jaxpr, insists), strict=True))
    return [results.get(i) for i in range(len(arrays))]


def _batch(
    mapped: Any, arrays: Sequence[Any], axes: Sequence[int | None], *, jaxpr: Any, insists: bool
) -> Any:
    if all(axis is None for axis in axes) and not jaxpr.effects:
        results = fused_p.bind(*arrays, jaxpr=jaxpr, insists=insists)
        return results, [None] * len(results)
    found: list[int | None] = []

    def fun(*arrays: Any) -> list[Any]:
        return _reveal_p.bind(*jaxpr_as_fun(jaxpr)(*arrays), axes=found)

    names = {"axis_name": mapped.name, "axis_size": mapped.size, "spmd_axis_name": mapped.spmd_name}
    batched = jax.vmap(fun, tuple(axes), None, **names)
    return _run_marked(lambda: batched(*arrays), jaxpr, insists), found


def _reveal(_: Any, arrays: Sequence[Any], mapped: Sequence[int | None], *, axes: list[Any]) -> Any:
    """Hands out the arrays with their mapped axes wherever they are, and notes those in `axes`."""
    axes += mapped
    return arrays, [None] * len(arrays)


_reveal_p = Primitive("jaxrnn_reveal")
_reveal_p.multiple_results = True
batching.fancy_primitive_batchers[_reveal_p] = _reveal

ad.primitive_jvps[fused_p] = _jvp
ad.primitive_transposes[fused_p] = _transpose
batching.fancy_primitive_batchers[fused_p] = _batch
