"""The drop-in `RNN` under Flax's own transformations, and at JAX's edges."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from flax_support import FLAVOURS, LENGTHS, RANDOM, C, K, N, X, assert_same_variables
from support import TOLERANCES, assert_close, assert_equal

import jaxrnn.linen
import jaxrnn.nnx

ENSEMBLE = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}


@pytest.mark.parametrize(
    "lift",
    [linen.remat, linen.jit, lambda cls: linen.vmap(cls, **ENSEMBLE)],
    ids=["remat", "jit", "vmap"],
)
@pytest.mark.optimized  # Unoptimised, the two programs round their random weights differently.
def test_linens_lifted_transformations_match_flax(lift):
    def run(library):
        rnn = lift(library.RNN)(linen.SimpleCell(K, recurrent_kernel_init=RANDOM))
        return jax.jit(rnn.init_with_output)(jax.random.key(0), X)

    (y, variables), (flax_y, flax_variables) = run(jaxrnn.linen), run(linen)
    assert_same_variables(variables, flax_variables)
    assert_close(y, flax_y)


def test_nnx_jit_and_grad_match_flax():
    gradient = nnx.jit(nnx.grad(lambda rnn: rnn(X).sum()))
    rnns = (library.RNN(FLAVOURS["nnx"].cell("GRUCell")) for library in (jaxrnn.nnx, nnx))
    assert_close(*map(gradient, rnns))


def test_float64_matches_flax(flavour):
    with jax.enable_x64():
        x = X.astype(np.float64)
        options = {"param_dtype": jnp.float64, "recurrent_kernel_init": RANDOM}
        models = [
            flavour.model(library.RNN(flavour.cell("GRUCell", **options)), x)
            for library in (flavour.ours, flavour.flax)
        ]
        assert_close(*(jax.jit(m.call)(m.params, x) for m in models), TOLERANCES["float64"])


@pytest.fixture
def model(flavour):
    return flavour.model(flavour.ours.RNN(flavour.cell("GRUCell"), reverse=True, return_carry=True))


def test_no_steps_return_the_carry(model):
    h = np.ones((N, K), np.float32)
    result = jax.jit(model.call)(model.params, X[:, :0], initial_carry=h, seq_lengths=LENGTHS)
    assert_equal(result, (h, np.zeros((N, 0, K))))


def test_export_with_symbolic_batch_and_steps(model):
    call = jax.jit(lambda x, lengths: model.call(model.params, x, seq_lengths=lengths))
    n, t = jax.export.symbolic_shape("n, t")
    exported = jax.export.export(call, disabled_checks=jaxrnn.export_checks())(
        jax.ShapeDtypeStruct((n, t, C), np.float32), jax.ShapeDtypeStruct((n,), np.int32)
    )
    assert_close(exported.call(X, LENGTHS), call(X, LENGTHS))
