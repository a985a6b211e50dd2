"""The fused dense layer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DENSES, assert_equal, assert_matches_reference, random_inputs, random_layer

from jaxrnn import Dense

pytestmark = pytest.mark.parametrize("implementation", ["ffi", "xla"])


@pytest.mark.parametrize("use_bias", [True, False])
@pytest.mark.parametrize("name", DENSES)
def test_matches_reference(name, use_bias, implementation):
    layer = random_layer(name, 13, 21, use_bias=use_bias)
    assert_matches_reference(layer, *random_inputs(layer), implementation=implementation)


@pytest.mark.parametrize("leading", [(), (7,), (2, 1, 4), (0,), (2, 0)], ids=str)
def test_any_leading_axes(leading, implementation):
    layer, rng = random_layer("dense_tanh"), np.random.default_rng(0)
    x, dy = (rng.standard_normal((*leading, size), np.float32) for size in (3, 6))
    assert_matches_reference(layer, x, None, (None, dy), implementation=implementation)


def test_whole_numbers_are_exact(implementation):
    layer = jax.tree.map(lambda w: np.round(20 * w), random_layer("dense_leaky_relu", 37, 19))
    inputs = jax.tree.map(np.round, random_inputs(layer, (9,)))
    assert_matches_reference(layer, *inputs, 0, implementation)


def test_relu_passes_nan_and_cuts_minus_infinity(implementation):
    layer = Dense(np.ones((1, 1), np.float32), activation="relu")
    x = np.array([[np.nan], [-np.inf], [np.inf], [-1]], np.float32)
    y = layer(x, implementation=implementation)
    np.testing.assert_array_equal(y[:, 0], [np.nan, 0, np.inf, 0])


def test_types_promote(implementation):
    layer = Dense(np.array([[1, 2], [3, 4]], jnp.bfloat16))
    for dtype in (jnp.bfloat16, jnp.float32):
        y = layer(np.ones(2, dtype), implementation=implementation)
        assert y.dtype == dtype
        assert_equal(y, np.array([4, 6]))
