"""The warning that a scan is not fused, which only the CPU gives.

The platform is not known while a function is traced. So the warning travels with the arrays, on a
primitive that changes nothing, until they are computed on the CPU or lowered for it.
"""

import dataclasses
import warnings
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


class FallbackWarning(UserWarning):
    """A scan runs as `jax.lax.scan`: the result is right, but comes no sooner.

    The message names the operation in the way, and its line. To silence it for one scan, pass
    `implementation="xla"`.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", jaxrnn.FallbackWarning)
    """

    __module__ = "jaxrnn"


@dataclasses.dataclass(eq=False)
class Notice:
    message: str
    location: str
    is_provisional: bool = False
    """Whether it is about a scan that is only too small. `vmap` or `grad` withdraws it, as
    the scans that they derive are judged anew."""
    is_given: bool = dataclasses.field(default=False, repr=False)

    def give(self, *, insists: bool = False) -> None:
        if insists:
            raise ValueError(f"{self.message} Pass implementation=None to fall back on lax.scan.")
        if not self.is_given:
            self.is_given = True
            file, _, line = self.location.rpartition(":")
            where = (file, int(line)) if line.isdecimal() else ("<unknown>", 0)
            warnings.warn_explicit(self.message, FallbackWarning, *where, registry=_SHOWN)

    def attach(self, arrays: Any) -> list[Any]:
        # Tracers go first, so that a transformation is heard before a plain array warns.
        arrays = list(arrays)
        for i in sorted(
            range(len(arrays)), key=lambda i: not isinstance(arrays[i], jax.core.Tracer)
        ):
            if _can_carry(arrays[i]):
                arrays[i] = _notice_p.bind(arrays[i], notice=self)
        return arrays


_SHOWN: dict[Any, Any] = {}
"""Python's record of what it has shown, so that a warning in a loop appears once."""


def _can_carry(x: Any) -> bool:
    is_array = isinstance(x, jax.Array) and type(jax.typeof(x)) is jax.core.ShapedArray
    return is_array and x.dtype != jax.dtypes.float0


def _evaluate(x: Any, *, notice: Notice) -> Any:
    if all(device.platform == "cpu" for device in jax.numpy.asarray(x).devices()):
        notice.give()
    return x


def _lower_for_cpu(ctx: mlir.LoweringRuleContext, x: Any, *, notice: Notice) -> list[Any]:
    notice.give()
    return [x]


def _jvp(primals: Any, tangents: Any, *, notice: Notice) -> tuple[Any, Any]:
    notice.is_given |= notice.is_provisional
    return _notice_p.bind(primals[0], notice=notice), tangents[0]


def _batch(_: Any, arrays: Any, axes: Any, *, notice: Notice) -> tuple[Any, Any]:
    notice.is_given |= notice.is_provisional
    return _notice_p.bind(arrays[0], notice=notice), axes[0]


_notice_p = Primitive("jaxrnn_fallback")
_notice_p.def_impl(_evaluate)
_notice_p.def_abstract_eval(lambda x, notice: x)
mlir.register_lowering(_notice_p, lambda ctx, x, notice: [x])
mlir.register_lowering(_notice_p, _lower_for_cpu, platform="cpu")
ad.primitive_jvps[_notice_p] = _jvp
ad.primitive_transposes[_notice_p] = lambda cotangent, x, notice: [cotangent]
batching.fancy_primitive_batchers[_notice_p] = _batch
