"""Whatever watches or changes a cell's calls gets from the drop-in what it gets from Flax."""

import collections
import functools

import jax
import jax.numpy as jnp
import pytest
from flax import linen, nnx
from flax_support import FLAVOURS, LENGTHS, RANDOM, C, K, X, engine_calls, valid_steps
from support import assert_close

import jaxrnn.linen
import jaxrnn.nnx

KEY = jax.random.key(0)
SOWING = {"variable_axes": {"intermediates": 0}}


def one_direction(library, **options):
    return library.RNN(linen.GRUCell(K, bias_init=RANDOM), **options)


def two_directions(library, **options):
    return library.Bidirectional(*(one_direction(linen, **options) for _ in range(2)))


MODELS = pytest.mark.parametrize("build", [one_direction, two_directions])


def halve_dense(call, arguments, keywords, context):
    result = call(*arguments, **keywords)
    return result / 2 if isinstance(context.module, linen.Dense) else result


@MODELS
def test_an_interceptor_changes_the_result_as_in_flax(build):
    variables = build(linen).init(KEY, X)
    with linen.intercept_methods(halve_dense):
        expected = build(linen).apply(variables, X, seq_lengths=LENGTHS)
        actual = build(jaxrnn.linen).apply(variables, X, seq_lengths=LENGTHS)
    assert_close(actual, jnp.where(valid_steps(LENGTHS), expected, 0))


@MODELS
def test_an_interceptor_sees_each_call_as_often_as_in_flax(build):
    variables = build(linen).init(KEY, X)

    def calls(library):
        seen = collections.Counter()

        def count(call, arguments, keywords, context):
            # Flax also checks `setup` at times, with a lambda on a copy that has no path.
            if context.method_name in ("__call__", "scan_fn") or (
                context.method_name == "<lambda>" and context.module.path
            ):
                seen[context.module.path, context.method_name] += 1
            return call(*arguments, **keywords)

        with linen.intercept_methods(count):
            jax.eval_shape(build(library).init, KEY, X)
            jax.eval_shape(build(library).apply, variables, X)
        return seen

    assert calls(jaxrnn.linen) == calls(linen)


def test_an_intercepted_cell_is_fused():
    rnn = one_direction(jaxrnn.linen, implementation="ffi")
    with linen.intercept_methods(halve_dense):
        expected, variables = one_direction(linen).init_with_output(KEY, X)
        assert engine_calls(rnn.apply, variables, X) == 1
        assert_close(rnn.apply(variables, X), expected)


@MODELS
@pytest.mark.parametrize("capture", [True, lambda module, _: isinstance(module, linen.Dense)])
def test_captured_steps_are_flaxs(build, capture):
    variables = {"params": build(linen).init(KEY, X)["params"]}

    def run(library):
        return build(library, **SOWING).apply(variables, X, capture_intermediates=capture)

    assert_close(run(jaxrnn.linen), run(linen))


@MODELS
def test_a_capture_that_does_not_reach_the_cell_leaves_it_fused(build):
    def run(library):
        model = build(library)
        return model.init_with_output(KEY, X, capture_intermediates=True, mutable=True)

    assert_close(run(jaxrnn.linen), run(linen))


@MODELS
def test_tabulate_prints_flaxs_table(build):
    ours, theirs = (build(library).tabulate(KEY, X) for library in (jaxrnn.linen, linen))
    assert ours == theirs


def test_a_patched_dense_layer_is_called(flavour, monkeypatch):
    ours, theirs = (
        flavour.model(library.RNN(flavour.cell("GRUCell")))
        for library in (flavour.ours, flavour.flax)
    )
    dense = linen.Dense if flavour is FLAVOURS["linen"] else nnx.Linear
    original = dense.__call__
    halved = functools.wraps(original)(lambda self, x: original(self, x) / 2)
    monkeypatch.setattr(dense, "__call__", halved)
    assert_close(ours.call(ours.params, X), theirs.call(theirs.params, X))


def test_nnx_captures_the_output_of_a_fused_rnn():
    rnn = jaxrnn.nnx.RNN(nnx.GRUCell(C, K, rngs=nnx.Rngs(0)), implementation="ffi")
    y, captured = nnx.capture(rnn, nnx.Intermediate, method_outputs=nnx.Intermediate)(X)
    assert_close(nnx.to_pure_dict(captured)["__call__"], (y,))
