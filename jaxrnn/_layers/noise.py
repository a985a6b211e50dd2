"""The random masks of recurrent dropout and zoneout.

Zoneout needs a coin for each step, row and unit, and drawing that many takes XLA longer than the
layer itself. So each unit of each row draws one word, each step of each row draws two, and a coin
is their multiplicative hash. The coins of one unit are exactly independent over the steps, as are
those of one step over the units.
"""

from typing import Any

import jax
import jax.numpy as jnp


def dropout_scales(key: jax.Array, rate: float, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Zero at `rate`, and otherwise what keeps the mean at one."""
    return jax.random.bernoulli(key, 1 - rate, shape).astype(dtype) / (1 - rate)


def words(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.bitcast_convert_type(jax.random.bits(key, shape, jnp.uint32), jnp.int32)


def coins(of_units: jax.Array, of_step: jax.Array, rate: float) -> jax.Array:
    """True at `rate`, from the words of the units [..., K] and those of a step [..., 2]."""
    hashed = (of_units ^ of_step[..., :1]) * (of_step[..., 1:] | 1)
    return hashed < int(rate * 2**32) - 2**31
