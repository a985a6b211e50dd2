"""One way to build and call a model in either flavour of Flax."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import linen, nnx
from support import assert_close, assert_equal, random_like

import jaxrnn.linen
import jaxrnn.nnx

N, T, C, K = 4, 5, 3, 6
X = random_like(jax.ShapeDtypeStruct((N, T, C), np.float32))
LENGTHS = np.array([5, 2, 1, 4], np.int32)
CELLS = ("LSTMCell", "OptimizedLSTMCell", "GRUCell", "SimpleCell")
RANDOM = jax.nn.initializers.normal(0.5)


@dataclasses.dataclass(frozen=True)
class Model:
    """A module's parameters, and `call(params, *arguments, **options)`."""

    params: Any
    call: Callable


class Linen:
    flax, ours = linen, jaxrnn.linen

    def cell(self, name, seed=0, **options):
        cls = getattr(linen, name) if isinstance(name, str) else name
        return cls(K, **{"bias_init": RANDOM} | options)

    def module(self, name, *sizes, **options):
        return getattr(self.ours, name)(K, *sizes, **options)

    def model(self, module, x=X, **options):
        # Unlike `init`, this does not compile the model.
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        params = module.lazy_init(jax.random.key(1), shape, **options)["params"]
        return Model(params, lambda params, *a, **k: module.apply({"params": params}, *a, **k))


class Nnx:
    flax, ours = nnx, jaxrnn.nnx

    def cell(self, name, seed=0, **options):
        cls = getattr(nnx, name) if isinstance(name, str) else name
        return cls(C, K, rngs=nnx.Rngs(seed), **{"bias_init": RANDOM} | options)

    def module(self, name, *sizes, **options):
        return getattr(self.ours, name)(C, K, *sizes, rngs=nnx.Rngs(0), **options)

    def model(self, module, x=X, **options):
        graph, state, rest = nnx.split(module, nnx.Param, ...)

        def call(params, *arguments, method="__call__", **options):
            copy = nnx.merge(graph, state, rest, copy=True)
            nnx.update(copy, params)
            return getattr(copy, method)(*arguments, **options)

        return Model(nnx.to_pure_dict(state), call)


FLAVOURS = {"linen": Linen(), "nnx": Nnx()}


def valid_steps(lengths, time_major=False):
    valid = (np.arange(T) < lengths[..., None])[..., None]
    return np.moveaxis(valid, -2, 0) if time_major else valid


def assert_same_variables(actual, expected):
    assert_equal(actual, expected)
    assert jax.tree.map(lambda a: a.dtype, actual) == jax.tree.map(lambda a: a.dtype, expected)


def engine_calls(fun, *arguments):
    """How many calls of the scan engine a function is lowered to."""
    return jax.jit(fun).lower(*arguments).as_text().count("custom_call @jaxrnn_scan")


def results_and_gradients(model, x, carry, zero_padding, **options):
    """What a call returns, and gradients for the parameters, x and the carry."""

    def call(params, x, carry):
        result = model.call(params, x, initial_carry=carry, **options)
        final, y = result if isinstance(result, tuple) else (None, result)
        if zero_padding and "seq_lengths" in options:
            time_major = x.shape[0] == T
            y = jax.numpy.where(valid_steps(options["seq_lengths"], time_major), y, 0)
        return final, y

    @jax.jit
    def run(*arguments):
        results, pullback = jax.vjp(call, *arguments)
        return results, pullback(random_like(results))

    return run(model.params, x, carry)


def assert_same_as_flax(ours, theirs, x=X, carry=None, **options):
    """The same variables, results and gradients. Flax's outputs at padded steps count as zero."""
    assert_same_variables(ours.params, theirs.params)
    actual = results_and_gradients(ours, x, carry, False, **options)
    expected = results_and_gradients(theirs, x, carry, True, **options)
    assert_close(actual, expected)
