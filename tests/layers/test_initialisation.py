"""What `init` returns."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrnn import GRU, LSTM, Dense, SimpleRNN

KEY = jax.random.key(0)
C, K, P = 40, 24, 10


@functools.cache
def initialised(cls, **options):
    return jax.device_get(cls.init(KEY, C, K, **options))


def shapes(cls, **options):
    layer = jax.eval_shape(lambda: cls.init(KEY, 3, 5, **options))
    return {path[0].name: leaf.shape for path, leaf in jax.tree.leaves_with_path(layer)}


@pytest.mark.parametrize(
    ("cls", "options", "kernel", "recurrent_kernel", "others"),
    [
        (LSTM, {}, (3, 20), (5, 20), {"bias": (20,)}),
        (LSTM, {"peephole": True, "use_bias": False}, (3, 20), (5, 20), {"peephole": (3, 5)}),
        (LSTM, {"projection_size": 2}, (3, 20), (2, 20), {"bias": (20,), "projection": (5, 2)}),
        (GRU, {}, (3, 15), (5, 15), {"bias": (15,), "candidate_bias": (5,)}),
        (GRU, {"reset_after": False}, (3, 15), (5, 15), {"bias": (15,)}),
        (GRU, {"use_bias": False}, (3, 15), (5, 15), {}),
        (SimpleRNN, {}, (3, 5), (5, 5), {"bias": (5,)}),
        (SimpleRNN, {"use_bias": False}, (3, 5), (5, 5), {}),
    ],
)
def test_leaves_follow_the_options(cls, options, kernel, recurrent_kernel, others):
    expected = {"kernel": kernel, "recurrent_kernel": recurrent_kernel, **others}
    assert shapes(cls, **options) == expected


def test_leaves_of_dense():
    assert shapes(Dense) == {"kernel": (3, 5), "bias": (5,)}
    assert shapes(Dense, use_bias=False) == {"kernel": (3, 5)}


@pytest.mark.parametrize(
    ("cls", "options"), [(LSTM, {}), (LSTM, {"projection_size": P}), (GRU, {}), (SimpleRNN, {})]
)
def test_recurrent_kernel_is_orthogonal_per_gate(cls, options):
    kernel = initialised(cls, **options).recurrent_kernel
    blocks = np.split(kernel, kernel.shape[1] // K, axis=1)
    for block in blocks:
        np.testing.assert_allclose(block @ block.T, np.eye(len(block)), atol=1e-5)
    assert len({block.tobytes() for block in blocks}) == len(blocks)


@pytest.mark.parametrize("cls", [LSTM, GRU, SimpleRNN, Dense])
def test_kernel_is_lecun_normal(cls):
    scaled = initialised(cls).kernel * np.sqrt(C)
    assert scaled.std() == pytest.approx(1, abs=0.08)
    assert scaled.mean() == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(("options", "value"), [({}, 1.0), ({"forget_bias": -2}, -2.0)])
def test_forget_bias_is_stored_in_the_bias(options, value):
    np.testing.assert_array_equal(initialised(LSTM, **options).bias, np.repeat([0, value, 0, 0], K))


def test_other_vectors_start_at_zero():
    vectors = [initialised(cls).bias for cls in (GRU, SimpleRNN, Dense)]
    vectors += [initialised(GRU).candidate_bias, initialised(LSTM, peephole=True).peephole]
    assert not any(vector.any() for vector in vectors)


def test_key_decides_the_weights():
    first = initialised(GRU)
    same, other = GRU.init(jax.random.PRNGKey(0), C, K), GRU.init(jax.random.key(1), C, K)
    for name in ("kernel", "recurrent_kernel"):
        np.testing.assert_array_equal(getattr(same, name), getattr(first, name))
        assert not np.allclose(getattr(other, name), getattr(first, name))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_types_get_the_rounded_float32_weights(dtype):
    pairs = zip(
        *map(jax.tree.leaves, (initialised(LSTM, dtype=dtype), initialised(LSTM))), strict=True
    )
    for half, full in pairs:
        assert half.dtype == dtype
        np.testing.assert_array_equal(half, full.astype(dtype))


def test_float64():
    with jax.enable_x64():
        kernel = np.asarray(SimpleRNN.init(KEY, 3, 5, dtype=jnp.float64).recurrent_kernel)
    np.testing.assert_allclose(kernel @ kernel.T, np.eye(5), atol=1e-14)


@pytest.mark.parametrize("cls", [SimpleRNN, Dense])
def test_activation_reaches_the_layer(cls):
    layer = initialised(cls, activation="relu", negative_slope=0.1)
    assert (layer.activation, layer.negative_slope) == ("relu", 0.1)


def test_default_options():
    assert initialised(SimpleRNN).activation == "tanh"
    assert initialised(Dense).activation == "identity"
    assert initialised(GRU).reset_after
