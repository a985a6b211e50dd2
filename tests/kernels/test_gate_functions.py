"""The vector sigmoid and tanh, as the cells compute them."""

import jax
import numpy as np
import pytest
from scipy.special import expit

import jaxrnn
from jaxrnn._runtime import override

ISAS = jaxrnn.info()["available_isas"]
EXACT = {"sigmoid": expit, "tanh": np.tanh}


def in_a_cell(activation, values, isa):
    """A one-unit RNN whose sum is exactly its input."""
    one, zero = np.ones((1, 1), values.dtype), np.zeros((1, 1), values.dtype)
    layer = jaxrnn.SimpleRNN(one, zero, activation=activation)
    with override(isa=isa), jax.enable_x64(values.dtype == np.float64):
        return np.asarray(layer.step(None, values[:, None], implementation="ffi")[1][:, 0])


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("activation", EXACT)
@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 5e-7), (np.float64, 2e-15)])
def test_relative_error(activation, isa, dtype, bound):
    magnitudes = np.concatenate([np.geomspace(1e-30, 30, 100_000), np.linspace(1e-3, 30, 200_000)])
    values = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    exact = EXACT[activation](values.astype(np.float64))
    assert np.max(np.abs(in_a_cell(activation, values, isa) / exact - 1)) < bound


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saturation_is_exact_and_nan_passes(isa, dtype):
    values = np.array([-np.inf, -1e30, -1e4, 0, 1e4, 1e30, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(
        in_a_cell("sigmoid", values, isa), [0, 0, 0, 0.5, 1, 1, 1, np.nan]
    )
    np.testing.assert_array_equal(in_a_cell("tanh", values, isa), [-1, -1, -1, 0, 1, 1, 1, np.nan])
