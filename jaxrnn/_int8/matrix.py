"""int8 matrices: how they are made, how they are stored, and their product in plain JAX.

A matrix [depth, gates · units] is stored as three arrays:

    values  int8     [gates, ⌈units/16⌉, ⌈depth/4⌉, 16, 4], padded with zeros
                     values[g, b, q, j, i] = matrix[4q + i, g · units + 16b + j]
    scales  float32  [gates · units]  a weight is its value times its column's scale
    sums    int32    [gates · units]  the sum of each column's values

A tile of 16 × 4 bytes is one cache line, and what one 512-bit dot-product instruction reads.
Checkpoints hold this layout, so it must not change.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrnn._int8.data import Code

DEEPEST = 65536
"""The most terms in a sum, so that 255 × −128 in each of them still fits in int32."""

_TILE_UNITS, _TILE_DEPTH = 16, 4
_LARGEST = 127


class Layout(NamedTuple):
    """The sizes of one matrix."""

    depth: int
    gates: int
    units: int

    @property
    def width(self) -> int:
        return self.gates * self.units

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the stored values."""
        blocks, quads = -(-self.units // _TILE_UNITS), -(-self.depth // _TILE_DEPTH)
        return self.gates, blocks, quads, _TILE_UNITS, _TILE_DEPTH

    def pack(self, matrix: jax.Array) -> jax.Array:
        gates, blocks, quads = self.shape[:3]
        padding = (0, -self.depth % _TILE_DEPTH), (0, 0), (0, -self.units % _TILE_UNITS)
        padded = jnp.pad(matrix.reshape(self), padding)
        tiles = padded.reshape(quads, _TILE_DEPTH, gates, blocks, _TILE_UNITS)
        return tiles.transpose(2, 3, 0, 4, 1)

    def unpack(self, values: jax.Array) -> jax.Array:
        gates, blocks, quads = self.shape[:3]
        tiles = values.transpose(2, 4, 0, 1, 3)
        padded = tiles.reshape(quads * _TILE_DEPTH, gates, blocks * _TILE_UNITS)
        return padded[: self.depth, :, : self.units].reshape(self.depth, self.width)


def stored_names(name: str) -> tuple[str, str, str]:
    """What the values, the scales and the sums of the matrix `name` are called."""
    return name, f"{name}_scales", f"{name}_sums"


def quantize_matrix(
    matrix: jax.Array, layout: Layout, per_channel: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The values, scales and sums. The scales are symmetric: the largest weight becomes ±127."""
    axis = 0 if per_channel else None
    scales = jnp.abs(matrix).max(axis, keepdims=True) / _LARGEST
    rounded = jnp.rint(matrix / jnp.where(scales > 0, scales, 1))
    values = jnp.clip(rounded, -_LARGEST, _LARGEST).astype(jnp.int8)
    # Traced weights cannot be checked. A NaN scale makes their fault show in the results.
    scales = jnp.where(jnp.isfinite(matrix).all(axis, keepdims=True), scales, jnp.nan)
    scales = jnp.broadcast_to(scales[0], (layout.width,))
    return layout.pack(values), scales, values.sum(0, dtype=jnp.int32)


@dataclasses.dataclass(frozen=True)
class Int8Matrix:
    """Stands in for a float matrix in a cell's maths: `rows @ matrix` is the integer product."""

    values: jax.Array
    """[depth, width], not tiled."""
    scales: jax.Array
    sums: jax.Array
    code: Code | None
    """For the rows. Without one, each row gets its own."""

    def __getitem__(self, columns: Any) -> "Int8Matrix":
        """Some of the columns, as in `matrix[..., :n]`."""
        return Int8Matrix(self.values[columns], self.scales[columns], self.sums[columns], self.code)

    def __rmatmul__(self, rows: jax.Array) -> jax.Array:
        if self.code is None:
            code = Code.spanning(rows.min(-1, keepdims=True), rows.max(-1, keepdims=True))
            lost = ~jnp.isfinite(rows)
        else:
            code, lost = self.code, jnp.isnan(rows)
        step = jnp.where(lost.any(-1, keepdims=True), jnp.nan, 1 / code.scale)

        # Accelerators multiply signed bytes by signed bytes, so the rows are centred on 128.
        centred = (code.encode(rows).astype(jnp.int32) - 128).astype(jnp.int8)
        dots = jnp.dot(centred, self.values, preferred_element_type=jnp.int32)
        sums, scales = (jnp.broadcast_to(v, dots.shape) for v in (self.sums, self.scales))
        exact = dots + (128 - code.zero.astype(jnp.int32)) * sums
        fraction = code.zero.astype(jnp.float32) - code.shift
        return (exact.astype(jnp.float32) + fraction * sums.astype(jnp.float32)) * (step * scales)
