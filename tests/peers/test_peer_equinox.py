"""Converted cells against Equinox, which starts weights and biases alike at random."""

import equinox as eqx
import jax
import pytest
from support import assert_close, random_inputs

from jaxrnn.convert import from_equinox


@pytest.mark.parametrize("use_bias", [True, False])
@pytest.mark.parametrize("cls", [eqx.nn.LSTMCell, eqx.nn.GRUCell])
def test_cell_agrees(cls, use_bias):
    cell = cls(3, 6, use_bias, key=jax.random.key(0))

    def step(carry, x):
        if cls is eqx.nn.GRUCell:
            return (cell(x, carry),) * 2
        h, c = cell(x, carry[::-1])
        return (c, h), h

    layer = jax.jit(from_equinox)(cell)
    x, carry, _ = random_inputs(layer)
    expected = jax.vmap(lambda carry, x: jax.lax.scan(step, carry, x))(carry, x)
    assert_close(layer(x, carry, implementation="ffi"), expected)


def test_subclass_is_refused():
    class Custom(eqx.nn.GRUCell):
        pass

    with pytest.raises(TypeError, match=r"no subclass, got .*Custom"):
        from_equinox(Custom(3, 6, key=jax.random.key(0)))
