"""Short rows that share a lane get the results that they would get alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    assert_close,
    assert_equal,
    assert_matches_reference,
    random_inputs,
    random_layer,
)

import jaxrnn

N, T = 18, 16
RNG = np.random.default_rng(0)
LENGTHS = {
    "even": RNG.permutation(np.arange(N) * T // N),
    "empty": np.zeros(N, int),
    "halves": np.full(N, T // 2),
    "one_too_long": np.array([T // 2 + 1] * 5 + [T // 2] * (N - 5)),
    "full": np.full(N, T),
}


def is_paired(layer, x, **options):
    return "stablehlo.sort" in jax.jit(lambda x: layer(x, **options)).lower(x).as_text()


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(("name", "reverse"), [("mgu", False), ("lstm_all_options", True)])
def test_any_lengths_with_masks_resets_and_nan_in_padding(name, reverse, lengths):
    layer, lengths = random_layer(name), LENGTHS[lengths].reshape(3, 6)
    x, carry, (d_carry, dy) = random_inputs(layer, (3, 6), T)
    mask, resets = np.random.default_rng(1).random((2, 3, 6, T)) < [[[[0.8]]], [[[0.2]]]]
    padding = ~mask | (np.arange(T) >= lengths[..., None])
    x[padding] = dy[padding] = np.nan
    options = {"lengths": lengths, "mask": mask, "resets": resets, "reverse": reverse}
    assert_matches_reference(layer, x, carry, (d_carry, dy), **options)
    if not lengths.any():
        assert is_paired(layer, x, **options)


@pytest.mark.soak
@pytest.mark.parametrize("keywords", [{}, {"checkpoint_every": 5}, {"return_sequences": False}])
def test_mapped_lengths_of_which_only_some_fit(keywords):
    layer = random_layer("mgu")
    x, lengths = random_inputs(layer, (N,), T)[0], np.stack(list(LENGTHS.values()))

    def gradients(implementation):
        def loss(layer, x, lengths):
            results = layer(x, lengths=lengths, implementation=implementation, **keywords)
            return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(results))

        return jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (None, None, 0)))(layer, x, lengths)

    assert is_paired(layer, x, lengths=lengths[0], **keywords)
    assert_close(gradients("ffi"), gradients("xla"))


def test_each_row_keeps_its_own_masks_and_reset_to():
    layer = random_layer("gru", recurrent_dropout=0.3, zoneout=0.3)
    x, carry, (reset_to, _) = random_inputs(layer, (N,), T)
    left_padded = np.arange(T) >= T - LENGTHS["even"][:, None]
    options = {"mask": left_padded, "resets": left_padded & (x[..., 0] > 1), "reset_to": reset_to}
    options["key"] = jax.random.key(0)
    assert is_paired(layer, x, **options)
    assert_close(*(layer(x, carry, **options, implementation=how) for how in ("ffi", "xla")))


def test_a_step_with_a_context_for_each_row_keeps_the_batch_as_it_is():
    layer = jaxrnn.Recurrent(
        lambda context, h, x: (h + context * x,) * 2, jnp.arange(N * 1.0)[:, None], jnp.zeros(1)
    )
    x, lengths = np.ones((N, T, 1), np.float32), LENGTHS["even"]
    assert not is_paired(layer, x, lengths=lengths)
    assert_equal(layer(x, lengths=lengths)[0][:, 0], np.arange(N) * lengths)
