"""The layers under JAX's global switches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_matches_reference, engine_cells, random_inputs
from transformation_support import loss, make_layer, ragged

import jaxrnn

SETTINGS = {
    "disable_jit": jax.disable_jit,
    "debug_nans": lambda: jax.debug_nans(True),
    "x64": jax.enable_x64,
    "strict_promotion": lambda: jax.numpy_dtype_promotion("strict"),
    "checking_leaks": jax.checking_leaks,
    "enable_checks": lambda: jax.enable_checks(True),
}


def check(name, dtype=jnp.float32, steps=3, **options):
    layer = make_layer(name, dtype)
    options |= {} if isinstance(layer, jaxrnn.Dense) else ragged((2,), steps)
    actual = assert_matches_reference(layer, *random_inputs(layer, steps=steps), **options)
    assert actual["values"][1].dtype == dtype


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    "name",
    ["lstm_peephole_projection", "dense_tanh", "composite", *engine_cells("rnn_all_options")],
)
def test_values_and_gradients_under(setting, name):
    with SETTINGS[setting]():
        check(name)


@pytest.mark.parametrize("setting", ["disable_jit", "x64", "strict_promotion"])
def test_plain_jax_under(setting):
    with SETTINGS[setting]():
        check("rnn_tanh", implementation="xla")


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float64])
def test_other_types_need_no_promotion(dtype, implementation):
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"):
        check("rnn_tanh", dtype, implementation=implementation)


def test_strict_promotion_refuses_mixed_types():
    with jax.numpy_dtype_promotion("strict"), pytest.raises(ValueError, match="promotion"):
        make_layer("gru", jnp.bfloat16)(np.ones((5, 3), np.float32))


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
def test_no_steps_without_jit(implementation):
    layer = make_layer("gru")
    x, carry, _ = random_inputs(layer, steps=0)
    with jax.disable_jit():
        h, y = layer(x, carry, implementation=implementation)
    np.testing.assert_array_equal(h, carry)
    assert y.shape == (2, 0, 6)


def test_debug_nans_sees_no_unwritten_tape():
    """Without `jit`, every result of every pass is checked, the tape of skipped steps too."""
    with jax.debug_nans(True), jax.disable_jit():
        check("lstm_peephole_projection")


USES = {
    "call": lambda layer, x: layer(x),
    "jit": jax.jit(lambda layer, x: layer(x)),
    "vmap": jax.vmap(lambda layer, x: layer(x), (None, 0)),
    "grad": jax.grad(loss),
    "step": lambda layer, x: layer.step(None, x[0]),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("kind", "switch", "value"), [("nan", jax.debug_nans, np.inf), ("inf", jax.debug_infs, 3e38)]
)
def test_debugging_names_the_kernel_that_made_an_invalid_value(kind, switch, value, use):
    """With these weights, ∞ becomes ∞ − ∞ and 3e38 overflows."""
    kernel = np.array([[2, 2], [-1, -1], [2, 2]], np.float32)
    layer = jaxrnn.SimpleRNN(kernel, np.ones((2, 2), np.float32), activation="identity")
    with switch(True), pytest.raises(FloatingPointError, match=rf"\({kind}\) .* in jaxrnn_"):
        USES[use](layer, np.full((2, 5, 3), value, np.float32))


@pytest.mark.parametrize("use", USES)
def test_debug_nans_finds_a_nan_that_is_on_the_device(use):
    layer, x = make_layer("gru"), jax.device_put(np.full((2, 5, 3), np.nan, np.float32))
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
        USES[use](layer, x)


def test_debug_nans_finds_a_nan_in_the_cotangent():
    layer = make_layer("gru")
    y, pullback = jax.vjp(lambda layer: layer(np.ones((5, 3), np.float32))[1], layer)
    dy = jax.device_put(np.full(y.shape, np.nan, np.float32))
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
        pullback(dy)


def test_debug_nans_finds_a_nan_in_int8():
    layer, x = jaxrnn.quantize(make_layer("gru")), jax.device_put(np.full((5, 3), np.nan, "f"))
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
        layer(x)


def test_info_while_tracing():
    found = []

    def ask(x):
        found.append(jaxrnn.info())
        return x

    jax.jit(jax.vmap(jax.grad(ask)))(jnp.ones(2))
    with jax.disable_jit():
        ask(0)
    assert found == [jaxrnn.info()] * 2
