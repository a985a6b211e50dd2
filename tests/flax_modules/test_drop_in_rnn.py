"""`RNN` and `Bidirectional` against Flax's classes of those names."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from flax_support import (
    CELLS,
    FLAVOURS,
    LENGTHS,
    RANDOM,
    C,
    K,
    N,
    T,
    X,
    assert_same_as_flax,
    assert_same_variables,
    valid_steps,
)
from support import TOLERANCES, assert_close, assert_equal, random_like

import jaxrnn.linen
import jaxrnn.nnx


def both(flavour, name, cell_options=None, **options):
    """Our model and Flax's."""
    cell = functools.partial(flavour.cell, name, **cell_options or {})
    x = X.swapaxes(0, 1) if options.get("time_major") else X
    return (
        flavour.model(flavour.ours.RNN(cell(), implementation="ffi", **options), x),
        flavour.model(flavour.flax.RNN(cell(), **options), x),
    )


def random_carry(name, batch=(N,), seed=2):
    h = jax.ShapeDtypeStruct((*batch, K), np.float32)
    return random_like((h, h) if "LSTM" in name else h, seed)


@pytest.mark.parametrize("name", CELLS)
def test_reversed_ragged_rows_match_flax(flavour, name):
    assert_same_as_flax(*both(flavour, name), seq_lengths=LENGTHS, reverse=True)


@pytest.mark.parametrize("name", CELLS)
def test_constructor_flags_and_carries_match_flax(flavour, name):
    models = both(flavour, name, time_major=True, return_carry=True, reverse=True, keep_order=True)
    assert_same_as_flax(*models, X.swapaxes(0, 1), random_carry(name), seq_lengths=LENGTHS)


@pytest.mark.parametrize(
    "options",
    [
        {"reverse": False, "seq_lengths": LENGTHS},
        {"keep_order": False, "return_carry": False},
        {"keep_order": False, "time_major": True, "seq_lengths": LENGTHS},
    ],
    ids=["forwards", "flipped", "flipped_time_major"],
)
def test_call_flags_override_the_constructors(flavour, options):
    models = both(flavour, "GRUCell", return_carry=True, reverse=True, keep_order=True)
    assert_same_as_flax(*models, X.swapaxes(0, 1) if "time_major" in options else X, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"residual": True},
        {"activation_fn": linen.relu},
        {"activation_fn": linen.sigmoid},
        {"activation_fn": linen.leaky_relu},
        {"activation_fn": functools.partial(linen.leaky_relu, negative_slope=0.3)},
        {"activation_fn": jax.nn.identity},
    ],
    ids=["residual", "relu", "sigmoid", "leaky_relu", "slope", "identity"],
)
def test_simple_cell_options_match_flax(flavour, options):
    ours, theirs = both(flavour, "SimpleCell", options)
    assert_close(*(jax.jit(model.call)(model.params, X) for model in (ours, theirs)))


@pytest.mark.parametrize("children", ["flax", "ours"])
def test_bidirectional_matches_flax_and_overrides_its_childrens_flags(flavour, children):
    def build(outer, inner, **options):
        forward = inner.RNN(flavour.cell("OptimizedLSTMCell"), reverse=True, time_major=True)
        backward = inner.RNN(flavour.cell("GRUCell", seed=1), keep_order=False)
        merge = {"merge_fn": jnp.multiply} if children == "ours" else {}
        return flavour.model(outer.Bidirectional(forward, backward, **merge, **options))

    ours = build(flavour.ours, getattr(flavour, children))
    carry = random_carry("LSTM"), random_carry("GRU", seed=3)
    options = {"seq_lengths": LENGTHS, "return_carry": True}
    assert_same_as_flax(ours, build(flavour.flax, flavour.flax), X, carry, **options)
    assert "while" not in jax.jit(ours.call).lower(ours.params, X).compile().as_text()


def test_bidirectional_hands_its_implementation_to_both_directions(flavour):
    def lowered(implementation):
        rnns = flavour.ours.RNN(flavour.cell("GRUCell")), flavour.flax.RNN(flavour.cell("GRUCell"))
        model = flavour.model(flavour.ours.Bidirectional(*rnns, implementation=implementation))
        return jax.jit(model.call).lower(model.params, X).as_text()

    assert "custom_call @jaxrnn" in lowered("ffi")
    assert "custom_call @jaxrnn" not in lowered("xla")


def test_mask_and_resets_cut_the_sequence_in_both_directions(flavour):
    def build(library):
        rnns = [library.RNN(flavour.cell("GRUCell", seed)) for seed in range(2)]
        return flavour.model(library.Bidirectional(*rnns))

    ours, theirs = build(flavour.ours), build(flavour.flax)
    mask, resets = (np.tile(np.array(f, bool), (N, 1)) for f in ([1, 1, 0, 1, 1], [0, 0, 1, 0, 0]))
    episode = jax.jit(functools.partial(theirs.call, theirs.params))
    expected = np.concatenate([episode(X[:, :2]), np.zeros((N, 1, 2 * K)), episode(X[:, 3:])], 1)
    assert_close(jax.jit(ours.call)(ours.params, X, mask=mask, resets=resets), expected)


@pytest.mark.parametrize("name", ["OptimizedLSTMCell", "GRUCell"])
def test_mixed_precision_returns_flaxs_types(flavour, name):
    models = both(flavour, name, {"dtype": jnp.bfloat16}, return_carry=True)
    actual, expected = (jax.jit(model.call)(model.params, X) for model in models)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((actual, expected))} == {"float32"}
    assert_close(actual, expected, TOLERANCES["bfloat16"])


def test_integer_inputs_are_promoted_as_in_flax(flavour):
    x = (X > 0).astype(np.int32)
    assert_close(*(jax.jit(model.call)(model.params, x) for model in both(flavour, "GRUCell")))


def test_linen_paths_and_shared_cells_inside_a_compact_module_are_flaxs():
    class Encoder(linen.Module):
        library: object

        @linen.compact
        def __call__(self, x):
            shared = linen.GRUCell(C, bias_init=RANDOM)
            x = self.library.RNN(shared)(self.library.RNN(shared, reverse=True)(x))
            rnns = [self.library.RNN(linen.SimpleCell(K)) for _ in range(2)]
            return self.library.Bidirectional(*rnns)(x)

    actual, expected = (
        Encoder(library).init_with_output(jax.random.key(0), X) for library in (jaxrnn.linen, linen)
    )
    assert set(actual[1]["params"]) == {"GRUCell_0", "SimpleCell_0", "SimpleCell_1"}
    assert_same_variables(actual[1], expected[1])
    assert_close(actual[0], expected[0])


def test_linen_carry_init_draws_from_init_key():
    def run(library):
        rnns = [library.RNN(linen.GRUCell(K, carry_init=RANDOM)) for _ in range(2)]
        model = FLAVOURS["linen"].model(library.Bidirectional(*rnns))
        call = jax.jit(functools.partial(model.call, model.params, X))
        return call(), call(init_key=jax.random.key(5))

    assert_close(run(jaxrnn.linen), run(linen))


def test_nnx_random_streams_advance_as_flaxs():
    def run(library):
        with pytest.warns(UserWarning, match="carry_init"):
            cell = nnx.GRUCell(C, K, carry_init=RANDOM, rngs=nnx.Rngs(0))
        rnn, rngs = library.RNN(cell), nnx.Rngs(7)
        pair = library.Bidirectional(rnn, rnn)
        calls = nnx.jit(lambda pair, rngs: [pair.forward_rnn(X, rngs=rngs), pair(X)])
        outputs = calls(pair, rngs), calls(pair, rngs)
        return outputs, nnx.to_pure_dict(nnx.state((pair, rngs), nnx.RngCount))

    assert_close(run(jaxrnn.nnx), run(nnx))


def test_linen_partitioning_metadata_is_kept():
    cell = linen.GRUCell(K, kernel_init=linen.with_partitioning(RANDOM, (None, "model")))
    actual, expected = (
        library.RNN(cell).init_with_output(jax.random.key(0), X)
        for library in (jaxrnn.linen, linen)
    )
    assert isinstance(actual[1]["params"]["cell"]["ir"]["kernel"], linen.Partitioned)
    assert_close(actual, expected)


def test_linen_bfloat16_parameters_start_as_the_rounded_float32_ones():
    narrow, wide = (
        FLAVOURS["linen"].model(jaxrnn.linen.RNN(linen.SimpleCell(K, param_dtype=dtype)))
        for dtype in (jnp.bfloat16, jnp.float32)
    )
    assert_equal(
        narrow.params["cell"]["h"]["kernel"],
        wide.params["cell"]["h"]["kernel"].astype(jnp.bfloat16),
    )
    assert narrow.call(narrow.params, X.astype(jnp.bfloat16)).dtype == jnp.bfloat16


def test_nnx_gru_with_a_recurrent_bias_matches_flax():
    def build(library):
        cell = FLAVOURS["nnx"].cell("GRUCell")
        cell.dense_h = nnx.Linear(K, 3 * K, bias_init=RANDOM, rngs=nnx.Rngs(1))
        return FLAVOURS["nnx"].model(library.RNN(cell))

    assert_same_as_flax(build(jaxrnn.nnx), build(nnx))


@pytest.mark.parametrize("activation", [jnp.tanh, jnp.sin], ids=["layer", "scan"])
def test_empty_rows_nan_padding_and_two_batch_axes(flavour, activation):
    """Flax gets all three wrong, so it runs the rows in one axis, with clean padding."""
    cell = functools.partial(flavour.cell, "SimpleCell", activation_fn=activation)
    ours, theirs = (flavour.model(lib.RNN(cell())) for lib in (flavour.ours, flavour.flax))
    lengths, h = np.array([0, 2, T + 3, 4]), random_carry("SimpleCell")
    valid, options = valid_steps(lengths), {"return_carry": True, "reverse": True}

    def actual(params):
        x, carry = np.where(valid, X, np.nan).reshape(2, 2, T, C), h.reshape(2, 2, K)
        final, y = ours.call(
            params, x, initial_carry=carry, seq_lengths=lengths.reshape(2, 2), **options
        )
        assert (final.shape, y.shape) == ((2, 2, K), (2, 2, T, K))
        return final.sum() + y.sum(), (final.reshape(N, K), y.reshape(N, T, K))

    def expected(params):
        clamped = np.minimum(lengths, T)
        final, y = theirs.call(params, X, initial_carry=h, seq_lengths=clamped, **options)
        final, y = final.at[0].set(h[0]), jnp.where(valid, y, 0)
        return final.sum() + y.sum(), (final, y)

    assert_close(*(jax.jit(jax.grad(f, has_aux=True))(ours.params) for f in (actual, expected)))


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (X[0, 0], {}, ValueError, r"inputs must be \[\.\.\., T, features\], got shape \(3,\)"),
        (X[..., :2], {}, ValueError, "x has 2 features"),
        (X, {"seq_lengths": LENGTHS[:2]}, ValueError, r"seq_lengths .* \(4,\), got \(2,\)"),
        (X, {"seq_lengths": LENGTHS / 1}, TypeError, "seq_lengths must be integers"),
        (X, {"initial_carry": np.zeros((N, K + 1))}, ValueError, "carry h must have shape"),
        (X, {"mask": np.ones((N, T))}, TypeError, "mask must be boolean"),
    ],
)
def test_bad_arguments_are_named(flavour, x, options, error, message):
    model = flavour.model(flavour.ours.RNN(flavour.cell("GRUCell")))
    with pytest.raises(error, match=message):
        model.call(model.params, x, **options)


def test_one_carry_for_two_rows_does_not_pass_for_two_directions(flavour):
    rnns = [flavour.ours.RNN(flavour.cell("GRUCell", seed)) for seed in range(2)]
    model = flavour.model(flavour.ours.Bidirectional(*rnns))

    def call(carry):
        return jax.eval_shape(lambda: model.call(model.params, X[:2], initial_carry=carry))

    assert call(np.ones((2, 2, K), np.float32)).shape == (2, T, 2 * K)
    with pytest.raises(ValueError, match=r"tuple \(forward, backward\), got float32\[2,6\]"):
        call(np.ones((2, K), np.float32))


def test_a_layer_module_is_not_a_cell(flavour):
    with pytest.raises(TypeError, match="cell must be a Flax cell, got jaxrnn's GRU"):
        model = flavour.model(flavour.ours.RNN(flavour.module("GRU")))
        model.call(model.params, X)
