"""The replacements for NNX's `RNN` and `Bidirectional`."""

import functools
from collections.abc import Callable
from typing import Any

from flax import nnx
from jax.typing import ArrayLike

from jaxrnn._flax import cells
from jaxrnn._flax.rnn import (
    EACH_STEP_ITS_OWN,
    Flavour,
    check_own_direction,
    run_bidirectional,
    run_rnn,
)
from jaxrnn._layers import checks
from jaxrnn._layers.recurrent import Carry

Rngs = nnx.Rngs | nnx.RngStream | None


class RNN(nnx.RNN):
    """`flax.nnx.RNN`, fused. It has the same arguments and state.

    It fuses Flax's `LSTMCell`, `OptimizedLSTMCell`, `GRUCell` and `SimpleCell`. Any other cell
    runs through Flax's scan, with a warning. Outputs at padded steps are zero.

    Args:
        cell: One of Flax's cells.
        implementation: `"ffi"` insists on the kernels and `"xla"` on plain JAX.
        **options: Those of `flax.nnx.RNN`.

    Example:
        >>> from flax import nnx
        >>> import jaxrnn.nnx
        >>> rnn = jaxrnn.nnx.RNN(nnx.GRUCell(3, 8, rngs=nnx.Rngs(0)))
        >>> rnn(jnp.ones((2, 5, 3))).shape
        (2, 5, 8)
    """

    def __init__(self, cell: Any, *, implementation: str | None = None, **options: Any) -> None:
        checks.check_implementation("RNN", implementation)
        super().__init__(cell, **options)
        self.implementation = implementation

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        initial_carry: Carry = None,
        seq_lengths: ArrayLike | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        rngs: Rngs = None,
        mask: ArrayLike | None = None,
        resets: ArrayLike | None = None,
    ) -> Any:
        """As Flax's, with the `mask` and `resets` of jaxrnn's layers, aligned with `inputs`."""
        return _run(
            self,
            inputs,
            implementation=self.implementation,
            initial_carry=initial_carry,
            rngs=rngs,
            seq_lengths=seq_lengths,
            return_carry=return_carry,
            time_major=time_major,
            reverse=reverse,
            keep_order=keep_order,
            mask=mask,
            resets=resets,
        )


class Bidirectional(nnx.Bidirectional):
    """`flax.nnx.Bidirectional`, fused. Its directions may be Flax's `RNN` or jaxrnn's.

    Args:
        forward_rnn: The direction that reads from the first step.
        backward_rnn: The direction that reads from the last.
        implementation: If not None, it replaces that of both directions.
        **options: Those of `flax.nnx.Bidirectional`.

    Example:
        >>> from flax import nnx
        >>> import jaxrnn.nnx
        >>> rnns = [nnx.RNN(nnx.GRUCell(3, 8, rngs=nnx.Rngs(seed))) for seed in range(2)]
        >>> jaxrnn.nnx.Bidirectional(*rnns)(jnp.ones((2, 5, 3))).shape
        (2, 5, 16)
    """

    def __init__(
        self,
        forward_rnn: Any,
        backward_rnn: Any,
        *,
        implementation: str | None = None,
        **options: Any,
    ) -> None:
        checks.check_implementation("Bidirectional", implementation)
        super().__init__(forward_rnn, backward_rnn, **options)
        self.implementation = implementation

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        initial_carry: Carry = None,
        rngs: Rngs = None,
        seq_lengths: ArrayLike | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        mask: ArrayLike | None = None,
        resets: ArrayLike | None = None,
    ) -> Any:
        """As Flax's, with `mask` and `resets`. Like it, it ignores `reverse` and `keep_order`."""
        stream = rngs.carry if isinstance(rngs, nnx.Rngs) else self.rngs if rngs is None else rngs
        return run_bidirectional(
            self,
            _direction(self.forward_rnn, stream, self.implementation),
            _direction(self.backward_rnn, stream, self.implementation),
            inputs,
            initial_carry=initial_carry,
            return_carry=return_carry,
            time_major=time_major,
            seq_lengths=seq_lengths,
            mask=mask,
            resets=resets,
        )


def _direction(rnn: Any, rngs: Rngs, implementation: str | None) -> Callable[..., Any]:
    if type(rnn) is nnx.RNN or (type(rnn) is RNN and implementation is not None):
        return functools.partial(_run, rnn, rngs=rngs, implementation=implementation)
    check_own_direction(rnn, implementation)
    return functools.partial(rnn, rngs=rngs)


def _run(rnn: nnx.RNN, inputs: Any, *, rngs: Rngs, **arguments: Any) -> Any:
    # Keys are drawn exactly as Flax draws them, so that the streams' counts stay the same.
    stream = rngs.carry.fork() if isinstance(rngs, nnx.Rngs) else rnn.rngs if rngs is None else rngs
    scans_state = any(isinstance(axis, int) for axis in rnn.state_axes.values())
    flavour = Flavour(
        new_carry=lambda shape: rnn.cell.initialize_carry(shape, stream),
        products=lambda x_t, carry: cells.products_of(rnn.cell),
        flax_call=functools.partial(nnx.RNN.__call__, rnn, rngs=stream),
        needs_scan=EACH_STEP_ITS_OWN if scans_state else None,
    )
    return run_rnn(rnn, flavour, inputs, **arguments)
