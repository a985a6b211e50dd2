"""How every recurrent layer is called."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxrnn._layers import checks
from jaxrnn._layers.layer import Layer
from jaxrnn._layers.steps import (
    Steps,
    as_flags,
    as_lengths,
    batch_shape_of,
    control_bits,
    fold_control,
)

Carry = Any
"""An array, or nested tuples of them, as each layer describes. `None` stands for zeros."""

NO_LAYER_AXIS = " A carry has no layer axis: a Stack takes a tuple with one entry for each layer."


class RecurrentLayer(Layer):
    """The calling convention of all recurrent layers."""

    def __call__(
        self,
        x: ArrayLike,
        carry: Carry = None,
        *,
        lengths: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        resets: ArrayLike | None = None,
        reset_to: Carry = None,
        reverse: bool = False,
        time_major: bool = False,
        return_sequences: bool = True,
        all_carries: bool = False,
        checkpoint_every: int | None = None,
        key: jax.Array | None = None,
        implementation: str | None = None,
    ) -> tuple[Carry, Any]:
        """Runs the layer over whole sequences.

        At a skipped step the state passes through, y and dx are zero, and neither x nor dy is used.

        Args:
            x: [..., T, C], with any number of batch axes.
            carry: The initial state, whose leaves broadcast to the batch shape. `None` is zeros.
            lengths: Integers of the batch shape, clamped to [0, T]. Later steps are skipped.
            mask: Booleans of x's shape without C. Steps where it is false are skipped.
            resets: Booleans or numbers, of x's shape without C. Non-zero puts an episode boundary
                before the step: the state becomes zero on crossing it, and no gradient crosses.
            reset_to: The carry that a reset goes to instead. It broadcasts like `carry`.
            reverse: Read from the last valid step to the first. y stays aligned with x.
            time_major: x is [T, ..., C], and y, `mask` and `resets` have T first too.
            return_sequences: False returns None for y, and does not store it.
            all_carries: True returns the carry after each step: each leaf gets y's time axis.
            checkpoint_every: Training keeps the carry only every so many steps, and computes the
                steps between again.
            key: A random key, which switches on dropout and zoneout.
            implementation: `"ffi"` insists on the kernels and `"xla"` on plain JAX. `None` takes
                the kernels wherever the platform has them.

        Returns:
            The final carry, in the type it was given in, and y [..., T, `output_size`].

        Example:
            >>> layer = jaxrnn.GRU.init(jax.random.key(0), input_size=3, hidden_size=8)
            >>> h, y = layer(jnp.ones((2, 5, 3)), lengths=[5, 2])
            >>> h.shape, y.shape
            ((2, 8), (2, 5, 8))
        """
        name = self._name
        checks.check_implementation(name, implementation)
        self._check_parts()
        if checkpoint_every is not None:
            checks.check_sizes(name, checkpoint_every=checkpoint_every)
        return _run_sequences(
            self,
            checks.as_array(name, "x", x),
            carry,
            None if lengths is None else as_lengths(name, lengths),
            _optional_array(name, "mask", mask),
            _optional_array(name, "resets", resets),
            reset_to,
            key,
            return_sequences=checks.as_flag(name, "return_sequences", return_sequences),
            all_carries=checks.as_flag(name, "all_carries", all_carries),
            checkpoint_every=checkpoint_every,
            reverse=checks.as_flag(name, "reverse", reverse),
            time_major=checks.as_flag(name, "time_major", time_major),
            implementation=implementation,
        )

    def step(
        self,
        carry: Carry,
        x_t: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        resets: ArrayLike | None = None,
        reset_to: Carry = None,
        key: jax.Array | None = None,
        implementation: str | None = None,
    ) -> tuple[Carry, jax.Array]:
        """Takes one step, with the argument order of `lax.scan` and Flax's cells.

        `x_t` is [..., C]; `mask` and `resets` have the batch shape. The rest is as in a call.

        Example:
            >>> layer = jaxrnn.LSTM.init(jax.random.key(0), input_size=3, hidden_size=8)
            >>> carry, y_t = layer.step(layer.initial_carry((2,)), jnp.ones((2, 3)))
            >>> y_t.shape
            (2, 8)
        """
        name = self._name
        if not self._is_causal:
            raise ValueError(
                f"{name}: step cannot run a Bidirectional or Reversed layer, which reads the "
                "future. Call the layer on the whole sequence."
            )
        checks.check_implementation(name, implementation)
        return _run_step(
            self,
            checks.as_array(name, "x_t", x_t),
            carry,
            _optional_array(name, "mask", mask),
            _optional_array(name, "resets", resets),
            reset_to,
            key,
            implementation=implementation,
        )

    def initial_carry(
        self, batch_shape: int | Sequence[int], dtype: DTypeLike | None = None
    ) -> Carry:
        """A carry of zeros, by default in the weights' type but at least float32.

        A `Recurrent` repeats its `initial`.
        """
        return self._zero_carry(checks.as_shape(self._name, "batch_shape", batch_shape), dtype)

    def output(self, carry: Carry) -> jax.Array:
        """The top layer's last h, with directions merged: a summary of each sequence."""
        raise NotImplementedError

    @property
    def _is_causal(self) -> bool:
        """Whether no output depends on a later step."""
        return True

    def _check_parts(self) -> None:
        """Checks that a composite holds only layers, before `jit` takes the rest for arrays."""

    def _zero_carry(self, batch_shape: tuple[int, ...], dtype: DTypeLike | None) -> Carry:
        raise NotImplementedError

    def _apply(
        self, x: jax.Array, carry: Carry, steps: Steps, key: jax.Array | None
    ) -> tuple[Carry, Any]:
        """Runs the layer, once the arguments that all layers share have been checked."""
        raise NotImplementedError

    def _split_carry(
        self, carry: Carry, count: int, expected: str, role: str = "carry"
    ) -> Sequence[Carry]:
        """The `count` parts of a carry that is a tuple. `role` is the argument's name."""
        if carry is None:
            return [None] * count
        if not isinstance(carry, tuple | list):
            came = checks.describe(carry)
            hint = NO_LAYER_AXIS if getattr(carry, "ndim", 0) > 2 else ""
            raise TypeError(f"{self._name}: {role} must be {expected}, got {came}.{hint}")
        if len(carry) != count:
            raise ValueError(f"{self._name}: {role} must be {expected}, got {len(carry)} parts.")
        return carry


def _optional_array(owner: str, name: str, value: Any) -> jax.Array | None:
    return None if value is None else checks.as_array(owner, name, value)


def _check_call(
    layer: RecurrentLayer, x: jax.Array, carry: Carry, key: jax.Array | None, signature: str
) -> None:
    """Checks the key, and looks for arguments in the wrong place."""
    name = layer._name
    leaves = [checks.as_array(name, "carry", leaf) for leaf in jax.tree.leaves(carry)]
    if key is not None:
        checks.check_key(name, key)
    if leaves and all(leaf.ndim < 2 and leaf.dtype in (jnp.int32, jnp.int64) for leaf in leaves):
        own = jax.tree.leaves(jax.eval_shape(lambda: layer._zero_carry((), None)))
        if not any(jnp.issubdtype(leaf.dtype, jnp.integer) for leaf in own):
            raise TypeError(
                f"{name}: carry must be floating-point, got {leaves[0].dtype}. "
                "If these are lengths, pass them by name, as lengths=."
            )
    if hasattr(carry, "shape") and carry.shape[-1:] == (layer.input_size,) != x.shape[-1:]:
        raise ValueError(
            f"{name}: x has {x.shape[-1]} features and carry the {layer.input_size} that x should "
            f"have. They look swapped: the order is {signature}."
        )


_STATIC = ("reverse", "time_major", "return_sequences", "all_carries", "checkpoint_every")


# The entries are jitted so that an eager call is one dispatch and is checked only once.
@functools.partial(jax.jit, static_argnames=(*_STATIC, "implementation"))
def _run_sequences(
    layer: RecurrentLayer,
    x: jax.Array,
    carry: Carry,
    lengths: jax.Array | None,
    mask: jax.Array | None,
    resets: jax.Array | None,
    reset_to: Carry,
    key: jax.Array | None,
    *,
    time_major: bool,
    **static: Any,
) -> tuple[Carry, Any]:
    if x.ndim < 2:
        checks.check_not_tokens(layer._name, x)
        expected = "[T, ..., C]" if time_major else "[..., T, C]"
        raise ValueError(
            f"{layer._name}: x must be {expected}, got shape {x.shape}. "
            "For one step use step(); for one feature pass x[..., None]."
        )
    _check_call(layer, x, carry, key, "layer(x, carry)")
    control = fold_control(layer._name, x, time_major, lengths, mask, resets)
    batch, bits = batch_shape_of(x, time_major), control_bits(lengths, mask, resets)
    steps = Steps(batch, control, time_major=time_major, bits=bits, reset_to=reset_to, **static)
    return layer._apply(x, carry, steps, key)


@functools.partial(jax.jit, static_argnames="implementation")
def _run_step(
    layer: RecurrentLayer,
    x_t: jax.Array,
    carry: Carry,
    mask: jax.Array | None,
    resets: jax.Array | None,
    reset_to: Carry,
    key: jax.Array | None,
    *,
    implementation: str | None,
) -> tuple[Carry, jax.Array]:
    if x_t.ndim < 1:
        raise ValueError(f"{layer._name}: x_t must be [..., C], got shape {x_t.shape}.")
    _check_call(layer, x_t, carry, key, "step(carry, x_t)")
    if layer.input_size not in (None, x_t.shape[-1]):
        checks.check_not_tokens(layer._name, x_t)
        raise ValueError(
            f"{layer._name}: x_t has {x_t.shape[-1]} features (shape {x_t.shape}), but the layer "
            f"expects {layer.input_size}."
        )
    batch = x_t.shape[:-1]

    def as_sequence(name: str, flags: jax.Array | None) -> jax.Array | None:
        return None if flags is None else as_flags(layer._name, name, flags, batch, batch)[None]

    x = x_t[None]
    control = fold_control(
        layer._name, x, True, None, as_sequence("mask", mask), as_sequence("resets", resets)
    )
    bits = control_bits(None, mask, resets)
    steps = Steps(batch, control, False, True, implementation, bits, reset_to)
    carry, y = layer._apply(x, carry, steps, key)
    return carry, jax.tree.map(lambda leaf: leaf[0], y)
