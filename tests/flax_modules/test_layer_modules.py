"""`LSTM`, `GRU`, `SimpleRNN` and `Dense` as modules, against the layers that they amount to."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from flax_support import FLAVOURS, LENGTHS, RANDOM, C, K, N, T, X, assert_same_variables
from support import assert_close, assert_equal, random_like

import jaxrnn
import jaxrnn.linen
import jaxrnn.nnx

# Orthogonal initialisers are slow to compile, so only the test of initial values uses them.
QUICK = {"recurrent_kernel_init": RANDOM, "bias_init": RANDOM}


@pytest.mark.parametrize(
    ("name", "sizes", "static"),
    [
        ("LSTM", {"peephole": True, "projection_size": 2}, {}),
        ("GRU", {}, {}),
        ("GRU", {"use_bias": False}, {"reset_after": False}),
        ("SimpleRNN", {}, {"activation": "relu", "negative_slope": 0.2}),
    ],
)
def test_one_layer_is_that_layer(flavour, name, sizes, static):
    model = flavour.model(flavour.module(name, **sizes, **static, **QUICK))
    params, cls = random_like(model.params, scale=lambda shape: 0.5), getattr(jaxrnn, name)
    layer = cls(**params["layer_0"]["forward"], **static)
    fresh = jax.eval_shape(lambda: cls.init(jax.random.key(0), C, K, **sizes, **static))
    assert list(params) == ["layer_0"] and list(params["layer_0"]) == ["forward"]
    assert repr(layer) == repr(fresh)
    assert_equal(model.call(params, X), layer(X))
    assert_equal(model.call(params, method="as_layer"), layer)


@pytest.mark.parametrize("merge", ["concat", "sum"])
def test_a_bidirectional_stack_is_wired_as_pytorchs(flavour, merge):
    module = flavour.module("GRU", 2, True, merge=merge, **QUICK)
    model = flavour.model(module)
    pairs = (model.params[name] for name in ("layer_0", "layer_1"))
    layer = jaxrnn.Stack(
        [
            jaxrnn.Bidirectional(
                jaxrnn.GRU(**p["forward"]), jaxrnn.GRU(**p["backward"]), merge=merge
            )
            for p in pairs
        ]
    )
    assert_same_variables(module.initial_carry((N,)), layer.initial_carry((N,)))
    x, carry = X.swapaxes(0, 1), random_like(layer.initial_carry((N,)))
    options = {"lengths": LENGTHS, "mask": x[..., 0] > -1, "resets": x[..., 1] > 1}
    options |= {"reverse": True, "time_major": True}
    assert_equal(model.call(model.params, x, carry, **options), layer(x, carry, **options))
    assert_equal(module.output(carry), layer.output(carry))


def test_steps_add_up_to_a_call(flavour):
    module = flavour.module("LSTM", 2, **QUICK)
    model = flavour.model(module)
    step = functools.partial(model.call, model.params, method="step")
    carry, y = jax.lax.scan(step, module.initial_carry((N,)), X.swapaxes(0, 1))
    assert_close((carry, y.swapaxes(0, 1)), model.call(model.params, X))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_initial_values(flavour, dtype):
    model = flavour.model(flavour.module("LSTM", forget_bias=2.0, param_dtype=dtype))
    weights = model.params["layer_0"]["forward"]
    assert {leaf.dtype for leaf in weights.values()} == {jnp.dtype(dtype)}
    assert_equal(weights["bias"], np.repeat([0, 2, 0, 0], K))
    gates = np.split(np.asarray(weights["recurrent_kernel"], np.float32), 4, axis=1)
    assert_close([g.T @ g for g in gates], [np.eye(K)] * 4, 8 * float(jnp.finfo(dtype).eps))
    assert not np.array_equal(gates[0], gates[1])


def test_dtype_casts_x_and_the_parameters(flavour):
    model = flavour.model(flavour.module("GRU", dtype=jnp.bfloat16, **QUICK))
    layer = jaxrnn.GRU(**model.params["layer_0"]["forward"])
    assert layer.kernel.dtype == jnp.float32
    layer, x = jax.tree.map(lambda array: array.astype(jnp.bfloat16), (layer, X))
    assert_same_variables(model.call(model.params, X), layer(x))


def test_implementation_comes_from_the_call_or_else_the_constructor(flavour):
    model = flavour.model(flavour.module("GRU", implementation="xla", **QUICK))

    def lowered(**options):
        return jax.jit(functools.partial(model.call, **options)).lower(model.params, X).as_text()

    assert "custom_call @jaxrnn" not in lowered()
    assert "custom_call @jaxrnn" in lowered(implementation="ffi")


def test_linen_dropout_follows_deterministic():
    module = jaxrnn.linen.GRU(K, 2, dropout=0.5, **QUICK)
    variables = module.init(jax.random.key(0), X, deterministic=True)
    layer, call = module.bind(variables).as_layer(), functools.partial(module.apply, variables, X)
    key = jax.random.key(1)
    assert_equal(call(deterministic=True, key=key), layer(X))
    assert_equal(call(key=key), layer(X, key=key))
    dropped = [call(deterministic=False, rngs={"dropout": jax.random.key(i)})[1] for i in (0, 0, 1)]
    assert np.array_equal(dropped[0], dropped[1]) and not np.allclose(dropped[0], dropped[2])
    with pytest.raises(ValueError, match="deterministic"):
        call()


def test_nnx_dropout_follows_train_and_eval():
    module = jaxrnn.nnx.GRU(C, K, 2, dropout=0.5, rngs=nnx.Rngs(0), **QUICK)
    plain = module.as_layer()(X)
    assert not np.allclose(module(X)[1], module(X)[1])
    assert_equal(module(X, rngs=nnx.Rngs(1)), module(X, rngs=nnx.Rngs(1)))
    assert_equal(module(X, deterministic=True), plain)
    assert_equal(nnx.view(module, deterministic=True)(X), plain)
    module.eval()
    assert_equal(module(X), plain)
    module.train()
    assert not np.allclose(module(X)[1], plain[1])


def test_nnx_dropout_takes_a_key_as_rngs():
    module, key = jaxrnn.nnx.GRU(C, K, 2, dropout=0.5, rngs=nnx.Rngs(0)), jax.random.key(3)
    assert_equal(module(X, rngs=key), module.as_layer()(X, key=key))


def test_nnx_dropout_without_a_stream_says_what_to_pass():
    module = jaxrnn.nnx.GRU(C, K, 2, dropout=0.5, rngs=nnx.Rngs(params=0), **QUICK)
    with pytest.raises(ValueError, match="dropout needs a 'dropout' stream"):
        module(X)


def test_nnx_tabulate_lists_the_module():
    assert "GRU" in nnx.tabulate(jaxrnn.nnx.GRU(C, K, rngs=nnx.Rngs(0)), X)


def test_linen_initialisers_keep_their_partitioning():
    boxed = linen.with_partitioning(RANDOM, (None, "model"))
    module = jaxrnn.linen.GRU(K, kernel_init=boxed, **QUICK)
    (_, y), variables = module.init_with_output(jax.random.key(0), X)
    assert variables["params"]["layer_0"]["forward"]["kernel"].names == (None, "model")
    assert_equal(module.bind(variables).as_layer()(X)[1], y)


def test_nnx_initialisers_keep_their_metadata():
    tagged = nnx.with_metadata(RANDOM, role="input")
    module = jaxrnn.nnx.LSTM(C, K, kernel_init=tagged, bias_init=tagged, rngs=nnx.Rngs(0))
    assert module.layer_0.forward.kernel.role == module.layer_0.forward.bias.role == "input"


@pytest.mark.parametrize("use_bias", [True, False])
@pytest.mark.parametrize("name", FLAVOURS)
def test_dense_has_the_parameters_of_flaxs(name, use_bias):
    flavour, options = FLAVOURS[name], {"use_bias": use_bias, "bias_init": RANDOM}
    ours = flavour.model(flavour.module("Dense", activation="tanh", **options))
    theirs = flavour.model(
        linen.Dense(K, **options)
        if name == "linen"
        else nnx.Linear(C, K, rngs=nnx.Rngs(0), **options)
    )
    assert_same_variables(ours.params, theirs.params)
    y = ours.call(ours.params, X)
    assert y.shape == (N, T, K)
    assert_close(y, np.tanh(theirs.call(theirs.params, X)))


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("LSTM", {"num_layers": 0}, ValueError, "num_layers must be at least 1, got 0"),
        ("LSTM", {"dropout": 1.0}, ValueError, r"dropout must be in \[0, 1\), got 1.0"),
        ("GRU", {"bidirectional": "yes"}, TypeError, "bidirectional must be a Python bool"),
        ("GRU", {"merge": "max"}, ValueError, "merge must be one of"),
        ("GRU", {"implementation": "cuda"}, ValueError, "implementation must be one of"),
        ("GRU", {"peephole": True}, TypeError, "peephole"),
        ("GRU", {"param_dtype": jnp.int32}, TypeError, "param_dtype must be float32.*got int32"),
        ("Dense", {"param_dtype": None}, TypeError, "param_dtype must be a type"),
        ("LSTM", {"dtype": jnp.int8}, TypeError, "LSTM: dtype must be float32.*got int8"),
        ("SimpleRNN", {"activation": "gelu"}, ValueError, "activation must be one of"),
        ("Dense", {"activation": "gelu"}, ValueError, "activation must be one of"),
    ],
)
def test_bad_options_are_named(flavour, name, options, error, message):
    with pytest.raises(error, match=message):
        flavour.model(flavour.module(name, **options))


def test_jaxrnn_needs_no_flax_and_its_modules_say_how_to_get_it():
    program = "import sys; sys.modules['flax'] = None; import jaxrnn; import jaxrnn.linen"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'jaxrnn[flax]'" in result.stderr
