"""What Flax's `RNN` takes besides the usual, and checkpoints that do not fit."""

import flax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from flax_support import FLAVOURS, LENGTHS, RANDOM, C, K, N, X, valid_steps
from support import assert_close, random_like

import jaxrnn.linen
import jaxrnn.nnx
from jaxrnn.convert import from_flax

KEY = jax.random.key(0)
H = random_like(jax.ShapeDtypeStruct((N, K), np.float32), 2)


def both_results(flavour, x, cell="GRUCell", **options):
    libraries = flavour.ours, flavour.flax
    models = [flavour.model(library.RNN(flavour.cell(cell))) for library in libraries]
    return [model.call(model.params, x, return_carry=True, **options) for model in models]


@pytest.mark.parametrize(
    ("x", "lengths", "reverse"),
    [(X, np.array([3]), True), (X, np.array(3), False), (X[0], np.array([3]), False)],
    ids=["one", "scalar", "unbatched"],
)
def test_one_length_serves_all_rows(flavour, x, lengths, reverse):
    actual, (h, y) = both_results(flavour, x, seq_lengths=lengths, reverse=reverse)
    assert_close(actual, (h, y.at[..., 3:, :].set(0)))


def test_one_row_of_inputs_serves_all_rows_of_the_carry(flavour):
    assert_close(*both_results(flavour, X[:1], initial_carry=H))


@pytest.mark.parametrize("complex_part", ["inputs", "only the carry"])
def test_complex_numbers_run_through_flaxs_scan(flavour, complex_part):
    x = X + 0.5j * X[::-1] if complex_part == "inputs" else X
    with pytest.warns(UserWarning, match="RNN cannot fuse GRUCell"):
        results = both_results(flavour, x / 4, initial_carry=(H + 0.5j * H[::-1]) / 4)
    assert_close(*(jax.tree.map(lambda z: (z.real, z.imag), result) for result in results))


def test_an_eight_bit_type_runs_through_flaxs_scan():
    cell = linen.SimpleCell(K, dtype=jnp.float8_e4m3fn, bias_init=RANDOM)
    h = H.astype(jnp.float8_e4m3fn)
    expected, variables = linen.RNN(cell).init_with_output(KEY, X, initial_carry=h)
    with pytest.warns(UserWarning, match="RNN cannot fuse SimpleCell"):
        assert_close(jaxrnn.linen.RNN(cell).apply(variables, X, initial_carry=h), expected)


@flax.struct.dataclass
class Observation:
    x: jax.Array
    gain: jax.Array
    shape = property(lambda self: self.x.shape)
    ndim = property(lambda self: self.x.ndim)


class CellWithALoss(linen.GRUCell):
    def __call__(self, h, step):
        h, y = super().__call__(h, step.x * step.gain)
        return h, (y, jnp.float32(7))


def test_a_cell_may_take_a_pytree_and_return_a_scalar():
    inputs = Observation(*(jnp.swapaxes(part, 0, 1) for part in (X, X[::-1])))

    def run(library):
        rnn = library.RNN(CellWithALoss(K), time_major=True, return_carry=True)
        return rnn.init_with_output(KEY, inputs, seq_lengths=LENGTHS)[0]

    h, (y, loss) = run(linen)
    assert_close(run(jaxrnn.linen), (h, (jnp.where(valid_steps(LENGTHS, True), y, 0), loss)))


def test_a_checkpoint_of_another_size_names_the_parameter():
    variables = linen.RNN(linen.GRUCell(4)).init(KEY, X)
    message = r"GRUCell at /cell: the parameter ir/kernel must have shape \(3, 7\).*got \(3, 4\)"
    with pytest.raises(ValueError, match=message):
        jaxrnn.linen.RNN(linen.GRUCell(7)).apply(variables, X)

    rnn = jaxrnn.nnx.RNN(nnx.GRUCell(C, 7, rngs=nnx.Rngs(0)))
    nnx.update(rnn.cell, nnx.state(nnx.GRUCell(C, 4, rngs=nnx.Rngs(0)), nnx.Param))
    with pytest.raises(ValueError, match=r"dense_i/kernel must have shape \(3, 21\)"):
        rnn(X)


def test_a_given_carry_sets_a_linen_cells_size_as_in_flax():
    expected, variables = linen.RNN(linen.GRUCell(K + 1)).init_with_output(KEY, X, initial_carry=H)
    actual = jaxrnn.linen.RNN(linen.GRUCell(K + 1)).apply(variables, X, initial_carry=H)
    assert_close(actual, expected)


def test_a_missing_bias_is_not_taken_for_zero():
    model = FLAVOURS["linen"].model(jaxrnn.linen.RNN(linen.GRUCell(K)))
    del model.params["cell"]["hn"]["bias"]
    with pytest.raises(flax.errors.ScopeParamNotFoundError, match=r'"bias" in scope "/cell/hn"'):
        model.call(model.params, X)
    with pytest.raises(ValueError, match="lacks hn/bias"):
        from_flax(linen.GRUCell(K), model.params["cell"])


def test_a_bias_that_the_cell_does_not_read_is_ignored_as_in_flax():
    variables = linen.RNN(linen.GRUCell(K)).init(KEY, X)
    variables["params"]["cell"]["hr"]["bias"] = H[0]
    rnns = [library.RNN(linen.GRUCell(K)) for library in (jaxrnn.linen, linen)]
    assert_close(*(rnn.apply(variables, X) for rnn in rnns))


def test_dropout_with_one_layer_warns_that_it_does_nothing(flavour):
    with pytest.warns(UserWarning, match="dropout=0.5 acts between layers.*recurrent_dropout"):
        flavour.model(flavour.module("GRU", dropout=0.5))
