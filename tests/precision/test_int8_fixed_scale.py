"""A fixed scale and shift: uint8 data, its zero, and calibration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from int8_support import cheap_key, encode, normal
from support import assert_close, assert_equal, random_layer

from jaxrnn import Bidirectional, Reversed, Stack, quantize

SCALE, SHIFT, ZERO = 40.0, 126.6, 127
FIXED = {"data_scale": SCALE, "data_shift": SHIFT}


def as_bytes(values):
    return encode(values, SCALE, SHIFT)


def test_every_mix_of_float_and_uint8_gives_the_same_numbers():
    """An LSTM sees x and h only through their bytes. oneDNN's configurations have uint8 x."""
    layer, x, c, h = random_layer("lstm"), normal(2, 4, 3), normal(2, 6), normal(2, 6, seed=1)
    (final_c, final_h), y = quantize(layer, **FIXED)(x, (c, h))
    forms = {"float32": np.asarray, "uint8": as_bytes}
    for x_type, h_type, y_type in itertools.product(forms, repeat=3):
        q = quantize(layer, **FIXED, output_dtype=y_type)
        result = q(forms[x_type](x), (c, forms[h_type](h)))
        assert [leaf.dtype for leaf in jax.tree.leaves(result)] == ["float32", h_type, y_type]
        assert_equal(result, ((final_c, forms[h_type](final_h)), forms[y_type](y)))


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_zero_is_the_rounded_shift(cell, implementation):
    q = quantize(random_layer(cell), **FIXED, output_dtype=jnp.uint8)
    x, zeros = as_bytes(normal(3, 4, 3)), q.initial_carry(3, jnp.uint8)
    assert (q.output(zeros) == ZERO).all()
    options = {
        "lengths": [4, 2, 0],
        "resets": np.arange(12).reshape(3, 4) == 0,
        "reverse": True,
        "implementation": implementation,
    }
    carry, y = q(x, zeros, **options)
    assert (y[1, 2:] == ZERO).all() and (y[2] == ZERO).all()
    assert (q.output(carry)[::2] == ZERO).all() and (q.output(carry)[1] != ZERO).any()
    from_none, same_y = q(x, None, **options)
    assert_equal((q.output(from_none), same_y), (q.output(carry), y))


def test_an_empty_row_returns_every_byte_of_its_carry():
    q, h = quantize(random_layer("gru", 3, 4), **FIXED), np.arange(256, dtype=np.uint8)
    carry, _ = q(normal(64, 2, 3), h.reshape(64, 4), lengths=np.zeros(64, int))
    assert_equal(carry.ravel(), h)


def test_a_uint8_stream():
    q, x = quantize(random_layer("lstm"), **FIXED, output_dtype=np.uint8), as_bytes(normal(5, 2, 3))
    start = q.initial_carry(2, np.uint8)
    assert_close(jax.lax.scan(q.step, start, x), q(x, start, time_major=True))


def test_dense_takes_and_gives_uint8():
    layer, x = random_layer("dense_relu"), normal(5, 3)
    y = quantize(layer, **FIXED, output_dtype=jnp.uint8)(as_bytes(x))
    assert_equal(y, as_bytes(quantize(layer, **FIXED)(x)))


def pair(merge, inputs=3):
    return Bidirectional(random_layer("lstm", inputs), random_layer("gru", inputs), merge=merge)


COMPOSITES = {
    "concat": lambda: pair("concat"),
    "sum": lambda: pair("sum"),
    "stack": lambda: Stack([pair("sum"), pair("sum", 6)], dropout=0.5),
    "reversed": lambda: Reversed(Stack([random_layer("gru"), random_layer("lstm", 6)])),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_encodes_its_output_once(name):
    layer, x = COMPOSITES[name](), as_bytes(normal(2, 4, 3))
    options = {"lengths": [4, 2], "key": cheap_key()}
    floats, q = (quantize(layer, **FIXED, output_dtype=t) for t in (jnp.float32, jnp.uint8))
    carry, y = floats(x, **options)
    byte_carry, byte_y = q(x, q.initial_carry(2, jnp.uint8), **options)
    assert_equal(byte_y, as_bytes(y))
    assert_equal(q.output(carry), as_bytes(floats.output(carry)))
    assert np.abs(floats.output(byte_carry) - floats.output(carry)).max() <= 2 / SCALE


def span(q):
    """The lowest and the highest value that the code of `q` stands for."""
    return (np.array([0, 255]) - float(q.data_shift)) / float(q.data_scale)


def assert_spans(q, *arrays):
    low, high = min(0, *map(np.min, arrays)), max(0, *map(np.max, arrays))
    np.testing.assert_allclose(span(q), [low, high], atol=0.51 * (high - low) / 255)
    assert q.data_shift == np.rint(q.data_shift)


def test_calibration_spans_every_layer_of_a_composite():
    lower, upper = random_layer("rnn_relu"), random_layer("gru", 6, 4)
    x = 0.1 * normal(4, 9, 3)
    q, between = quantize(Stack([lower, upper]), calibration=x), reference.run(lower, x)[1]
    expected = reference.run(upper, between)[1]
    for layer in q.layers:
        assert_spans(layer, x, between, expected)
    assert_close(q(x)[1], expected, 0.02)


def test_calibration_spans_the_output_only_if_it_is_uint8():
    x = 0.01 * normal(4, 9, 3)
    dense, both = random_layer("dense_identity"), pair("sum")
    assert_spans(quantize(dense, calibration=x), x)
    assert_spans(quantize(dense, calibration=x, output_dtype=jnp.uint8), x, dense(x))
    parts = both.forward(x)[1], both.backward(x, reverse=True)[1]
    assert_spans(quantize(both, calibration=x, output_dtype=jnp.uint8), x, *parts, sum(parts))


def test_calibration_spans_h_before_its_projection():
    q = quantize(random_layer("lstm_projection"), calibration=0.01 * normal(2, 4, 3))
    np.testing.assert_allclose(span(q), [-1, 1], atol=1 / 250)


def test_calibration_takes_batches_and_leaves_out_padding():
    layer, x = random_layer("gru"), 3 * normal(2, 4, 3)
    expected = quantize(layer, calibration=x)
    padded = np.pad(x, [(0, 0), (0, 2), (0, 0)], constant_values=np.nan)
    for calibration in [
        x.tolist(),
        [x[:1], x[1:]],
        (row for row in x),
        {"x": padded, "lengths": [4, 4]},
        [{"x": padded.swapaxes(0, 1), "lengths": [4, 4], "time_major": True}],
    ]:
        assert_close(quantize(layer, calibration=calibration), expected)
