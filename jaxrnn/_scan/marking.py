"""Finds the scans in a jaxpr, at any depth, and marks those that the interpreter can run."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from jaxrnn._program import graph, inline, reasons
from jaxrnn._program.loop import ScanParams
from jaxrnn._program.plan import Plan
from jaxrnn._scan import residuals
from jaxrnn._scan.primitive import mark

LEFT_TO_XLA = "jaxrnn_left_to_xla"
"""The name of the scope in which `implementation="xla"` runs."""

_OWN_DERIVATIVES = {"custom_jvp_call", "custom_vjp_call", "custom_lin"}


class Verdict(NamedTuple):
    equations: tuple[JaxprEqn, ...]
    """The scan, and then the calls around it."""
    obstacle: reasons.Unfusable | None
    is_marked: bool


Marked = tuple[Any, list[Verdict]]

_done: weakref.WeakKeyDictionary[Any, dict[bool, Marked]] = weakref.WeakKeyDictionary()
"""`jit` knows its function by its jaxpr, so the same one must always get the same answer."""


def mark_scans(jaxpr: Any, *, insists: bool, in_shard_map: bool = False) -> Marked:
    """The marked jaxpr, and a verdict on each scan. With `insists`, speed is not judged."""
    known = _done.setdefault(jaxpr, {})
    if insists not in known:
        marked, verdicts = _Marker(insists, in_shard_map).jaxpr(jaxpr)
        known[insists] = (None if marked is jaxpr else marked), verdicts
    marked, verdicts = known[insists]
    return marked or jaxpr, verdicts


def mark_derived(whole: Any, *, insists: bool) -> Any:
    """Marks the scans that JAX has derived from a marked one. The lowering will judge them."""
    trimmed = residuals.trim(whole)
    equations = [
        mark(e, insists=insists) if e.primitive.name == "scan" else e for e in trimmed.eqns
    ]
    return ClosedJaxpr(trimmed.jaxpr.replace(eqns=equations), trimmed.consts)


class _Marker(NamedTuple):
    insists: bool
    in_shard_map: bool

    def jaxpr(self, whole: Any) -> Marked:
        # Tracing again needs the mesh that the jaxpr was traced in.
        trimmed = whole if self.in_shard_map else residuals.trim(whole)
        jaxpr = getattr(trimmed, "jaxpr", trimmed)
        results = [self.equation(eqn) for eqn in jaxpr.eqns]
        verdicts = [verdict for _, found in results for verdict in found]
        equations = [eqn for eqn, _ in results]
        if all(new is old for new, old in zip(equations, jaxpr.eqns, strict=True)):
            return whole, verdicts
        marked = jaxpr.replace(eqns=equations)
        return marked if jaxpr is trimmed else ClosedJaxpr(marked, trimmed.consts), verdicts

    def equation(self, eqn: JaxprEqn) -> tuple[JaxprEqn, list[Verdict]]:
        name = eqn.primitive.name
        if name == inline.FUSED:
            inner = eqn.params["jaxpr"].eqns[0]
            return eqn, self._replace(insists=eqn.params["insists"]).equation(inner)[1]
        if LEFT_TO_XLA in str(eqn.source_info.name_stack):
            reason = reasons.NoGain('it has implementation="xla"')
            scans = (inner for inner in graph.equations_in(eqn) if inner.primitive.name == "scan")
            return eqn, [Verdict((scan, eqn), reason, False) for scan in scans]

        verdicts: list[Verdict] = []
        inside = self._replace(in_shard_map=self.in_shard_map or name == "shard_map")
        params = {key: inside._parameter(value, verdicts) for key, value in eqn.params.items()}
        verdicts = [verdict._replace(equations=(*verdict.equations, eqn)) for verdict in verdicts]
        if any(params[key] is not value for key, value in eqn.params.items()):
            eqn = eqn.replace(params=params)
        if name == "scan":
            return self._scan(eqn, verdicts)
        # The rules of these are Python functions, whose scans appear only once JAX calls them.
        holds_scans = name == "custom_lin" or any(verdict.is_marked for verdict in verdicts)
        if name in _OWN_DERIVATIVES and holds_scans and not graph.has_side_effects(eqn):
            eqn = mark(eqn, insists=self.insists)
        return eqn, verdicts

    def _parameter(self, value: Any, verdicts: list[Verdict]) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            value, found = mark_scans(value, insists=self.insists, in_shard_map=self.in_shard_map)
            verdicts += found
        elif type(value) is tuple and any(isinstance(v, Jaxpr | ClosedJaxpr) for v in value):
            parts = tuple(self._parameter(part, verdicts) for part in value)
            return value if all(a is b for a, b in zip(parts, value, strict=True)) else parts
        return value

    def _scan(self, eqn: JaxprEqn, inner: Sequence[Verdict]) -> tuple[JaxprEqn, list[Verdict]]:
        obstacle: reasons.Unfusable | None = None
        try:
            plan = Plan(ScanParams.of(eqn.params))
            if not self.insists:
                plan.check_gain()
        except reasons.Unfusable as reason:
            # Without its traceback, whose frames would keep the jaxpr alive.
            obstacle = type(reason)(*reason.args)
        # A scan that is too small to gain is marked too: `vmap` may yet make it large.
        if obstacle and not isinstance(obstacle, reasons.NoGain):
            return eqn, [Verdict((eqn,), obstacle, False), *inner]
        if not obstacle:
            inner = [verdict._replace(obstacle=None, is_marked=True) for verdict in inner]
        return mark(eqn, insists=self.insists), [Verdict((eqn,), obstacle, True), *inner]
