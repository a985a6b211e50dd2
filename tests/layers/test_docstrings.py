"""The examples in the layers' docstrings run as they stand."""

import doctest

import jax
import jax.numpy as jnp
import pytest

import jaxrnn
from jaxrnn import GRU, LSTM, Bidirectional, Dense, Reversed, SimpleRNN, Stack

DOCUMENTED = [LSTM, GRU, SimpleRNN, Dense, Stack, Bidirectional, Reversed, LSTM.__call__, LSTM.step]
DOCUMENTED += [jaxrnn.pack, jaxrnn.Recurrent]
DOCUMENTED += [getattr(jaxrnn.cells, name) for name in jaxrnn.cells.__all__]


@pytest.mark.parametrize("item", DOCUMENTED, ids=lambda item: item.__name__)
def test_example(item):
    names = {"jax": jax, "jnp": jnp, "jaxrnn": jaxrnn}
    example = doctest.DocTestParser().get_doctest(item.__doc__, names, item.__name__, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted > 0
    assert failed == 0
