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
        return [_notice_p.bind(x, notice=self) if _can_carry(x) else x for x in arrays]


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


_notice_p = Primitive("jaxrnn_fallback")
_notice_p.def_impl(_evaluate)
_notice_p.def_abstract_eval(lambda x, notice: x)
mlir.register_lowering(_notice_p, lambda ctx, x, notice: [x])
mlir.register_lowering(_notice_p, _lower_for_cpu, platform="cpu")
ad.defjvp(_notice_p, lambda tangent, x, notice: tangent)
ad.primitive_transposes[_notice_p] = lambda cotangent, x, notice: [cotangent]
batching.defvectorized(_notice_p)
