"""A program that is sent to the handler by hand runs or gets an error. tests/native fuzzes more."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrnn  # noqa: F401 (registers the handler)

NAMES = "load,tanh,add,store"
STATE, STRIP, ABSENT = 1, 2, [4, 0, 0, 1]
X = np.linspace(-1, 1, 3 * 2 * 5, dtype=np.float32).reshape(1, 3, 2, 5)


def instruction(name, target, *sources):
    operands = [
        [space, 0, 0, 1] if space else ABSENT for space in [target, *sources, None, None, None]
    ]
    return [NAMES.split(",").index(name), 0, 0, 1, 5, *np.ravel(operands[:4])]


# Version 1 of the format, which exported programs hold: h += tanh(x), and y = h.
WORDS = np.array(
    [
        *(1, 4, 0, 16, 16, 0, 0, 4, 0, 0),
        *instruction("load", STRIP),
        *instruction("tanh", STRIP, STRIP),
        *instruction("add", STATE, STATE, STRIP),
        *instruction("store", None, STATE),
    ],
    np.int64,
)


def run(words=WORDS, names=NAMES, x=X):
    call = jax.ffi.ffi_call("jaxrnn_scan_v1", jax.ShapeDtypeStruct(X.shape, X.dtype))
    return np.asarray(call(jnp.zeros((1, 3, 2, 0)), x, program=words, names=names, reverse=False))


def changed(place, word):
    return np.concatenate([WORDS[:place], [word], WORDS[place + 1 :]])


def test_program_of_format_1_runs():
    np.testing.assert_allclose(run(), np.tanh(X).cumsum(1), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"words": changed(0, 2)}, "format version is 2"),
        ({"words": WORDS[:-1]}, "ends too early"),
        ({"words": np.append(WORDS, 0)}, "goes on past"),
        ({"words": changed(4, 8)}, "outside its space"),
        ({"words": changed(11, 1)}, "an array that is not there"),
        ({"words": changed(12, 2**62)}, "outside its array"),
        ({"names": "load,tanh,plus,store"}, "unknown instruction 'plus'"),
        ({"x": X[:, :2]}, "wrong number of steps"),
        ({"x": X[0]}, "four axes"),
        ({"x": X.astype(np.int8)}, "type"),
    ],
)
def test_malformed_program_gets_an_error(arguments, message):
    with pytest.raises(Exception, match=message):
        run(**arguments)
