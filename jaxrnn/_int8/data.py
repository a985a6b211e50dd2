"""How data becomes bytes. The kernels do the same arithmetic, in the same order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_NARROWEST = 1e-30
"""Keeps the scale of a row of zeros finite."""


class Code(NamedTuple):
    """u8 = saturate(round(scale · v + shift)). Both parts are scalars, or columns like v's."""

    scale: jax.Array
    shift: jax.Array

    @classmethod
    def spanning(cls, low: jax.Array, high: jax.Array) -> "Code":
        """The code for values from `low` to `high`, in which zero is exact."""
        low, high = jnp.minimum(low, 0), jnp.maximum(high, 0)
        scale = 255 / jnp.maximum(high - low, _NARROWEST)
        return cls(scale, jnp.rint(-low * scale))

    @property
    def zero(self) -> jax.Array:
        """The byte that stands for zero."""
        return jnp.clip(jnp.rint(self.shift), 0, 255).astype(jnp.uint8)

    def encode(self, values: jax.Array) -> jax.Array:
        # The inner clip changes no byte. It stops the compiler from fusing the multiplication
        # with the addition, which would round some values the other way than the kernels do.
        scaled = jnp.clip(values.astype(jnp.float32) * self.scale, -512, 512)
        return jnp.clip(jnp.rint(scaled + self.shift), 0, 255).astype(jnp.uint8)

    def decode(self, codes: jax.Array) -> jax.Array:
        """Values that encode to `codes` again. `zero` gives 0, even with a fractional shift."""
        return jnp.where(
            codes == self.zero, 0, (codes.astype(jnp.float32) - self.shift) / self.scale
        )
