"""The modules hand each option to their layers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from flax import nnx
from flax_support import RANDOM, C, K, X
from support import assert_close, assert_equal

import jaxrnn.linen
import jaxrnn.nnx

QUICK = {"recurrent_kernel_init": RANDOM}
ACTIVATIONS = {"activation": jnp.sin, "gate_activation": "hard_sigmoid"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LSTM", {**ACTIVATIONS, "output_activation": "softsign", "cell_clip": 0.2}),
        ("GRU", {**ACTIVATIONS, "zoneout": 0.2}),
        ("SimpleRNN", {"clip": 0.5, "recurrent_dropout": 0.2}),
    ],
)
def test_options_reach_the_layer(flavour, name, options):
    module = flavour.module(name, 1, True, merge="product", deterministic=True, **options, **QUICK)
    model = flavour.model(module)
    halves = (
        getattr(jaxrnn, name)(**model.params["layer_0"][d], **options)
        for d in ("forward", "backward")
    )
    expected = reference.run(jaxrnn.Bidirectional(*halves, merge="product"), X)
    assert_close(model.call(model.params, X), expected)


def test_only_the_bottom_layer_goes_without_a_kernel():
    x = np.tile(X, 3 * K // C)
    module = jaxrnn.linen.GRU(K, 2, kernel=None, **QUICK)
    bound = module.bind(module.lazy_init(jax.random.key(0), jax.ShapeDtypeStruct(x.shape, x.dtype)))
    for module in (bound, jaxrnn.nnx.GRU(3 * K, K, 2, kernel=None, rngs=nnx.Rngs(0), **QUICK)):
        layer = module.as_layer()
        assert [part.kernel is None for part in layer.layers] == [True, False]
        assert_close(module(x, module.initial_carry(len(x))), reference.run(layer, x))
    with pytest.raises(ValueError, match="kernel=None"):
        jaxrnn.nnx.GRU(C, K, kernel=None, rngs=nnx.Rngs(0))


@pytest.mark.parametrize("option", ["recurrent_dropout", "zoneout"])
def test_one_layer_draws_its_masks_in_training_only(option):
    module = jaxrnn.nnx.GRU(C, K, rngs=nnx.Rngs(0), **{option: 0.5}, **QUICK)
    assert not np.allclose(module(X)[1], module(X)[1])
    module.eval()
    assert_equal(module(X), module.as_layer()(X))

    module = jaxrnn.linen.GRU(K, **{option: 0.5}, **QUICK)
    variables = module.init(jax.random.key(0), X, deterministic=True)
    noisy = module.apply(variables, X, deterministic=False, rngs={"dropout": jax.random.key(1)})
    assert not np.allclose(noisy[1], module.apply(variables, X, deterministic=True)[1])
