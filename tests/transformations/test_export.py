"""Programs that outlive their process: `jax.export` and the persistent compilation cache."""

import functools
import os
import pathlib
import subprocess
import sys

import jax
import pytest
import reference
from support import assert_close, assert_equal, engine_cells, random_inputs, random_layer
from transformation_support import LAYERS, call, make_layer, ragged

import jaxrnn


def export(function, *shapes, **options):
    checks = jaxrnn.export_checks()
    return jax.export.export(jax.jit(function), disabled_checks=checks, **options)(*shapes)


def export_for_any_size(layer, implementation="ffi", time_major=False):
    """The layer as a function of its leaves, x, its carry and the options, through bytes."""
    leaves, tree = jax.tree.flatten(layer)
    x, carry, _ = random_inputs(layer)
    steps = "T, N" if time_major else "N, T"
    shapes = jax.export.symbolic_args_specs(
        (leaves, x, carry, ragged((2,))),
        (None, f"{steps}, _", "N, _", {"lengths": "N", "mask": steps, "resets": steps}),
    )

    def function(leaves, x, carry, options):
        layout = {"time_major": time_major}
        return call(tree.unflatten(leaves), x, carry, options | layout, implementation)

    return jax.export.deserialize(export(function, *shapes).serialize(vjp_order=1))


def check_at_size(exported, layer, rows, steps, time_major=False):
    x, carry, cotangents = random_inputs(layer, (rows,), steps, time_major=time_major)
    options = ragged((rows,), steps, time_major=time_major)

    @jax.jit
    def run(*inputs):
        values, pullback = jax.vjp(
            lambda layer, *rest: exported.call(jax.tree.leaves(layer), *rest, options), *inputs
        )
        return {"values": values, "gradients": pullback(cotangents)}

    used = {} if carry is None else options | {"time_major": time_major}
    expected = reference.values_and_gradients(layer, x, carry, cotangents, **used)
    assert_close(run(layer, x, carry), expected)


@pytest.mark.parametrize("name", LAYERS)
def test_symbolic_rows_and_steps(name):
    layer = make_layer(name)
    exported = export_for_any_size(layer)
    assert "jaxrnn_fwd" in exported.mlir_module()
    check_at_size(exported, layer, 4, 7)
    if name == "lstm":
        check_at_size(exported, layer, 1, 2)


@pytest.mark.parametrize("name", engine_cells("rnn_all_options"))
def test_symbolic_sizes_for_a_step_in_the_engine(name):
    layer = make_layer(name)
    exported = export_for_any_size(layer)
    assert "jaxrnn_scan" in exported.mlir_module()
    check_at_size(exported, layer, 4, 7)


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
def test_symbolic_and_time_major(implementation):
    layer = make_layer("gru")
    check_at_size(export_for_any_size(layer, implementation, True), layer, 4, 7, True)


def test_symbolic_mapped_axis_and_dropout():
    layer = make_layer("composite")

    def per_example(x):
        gradient = jax.grad(lambda layer, x: layer(x, key=jax.random.key(0))[1].sum())
        return jax.tree.leaves(jax.vmap(gradient, (None, 0))(layer, x))

    x = random_inputs(layer, (4,))[0]
    exported = export(per_example, *jax.export.symbolic_args_specs((x,), ("N, T, _",)))
    assert_close(exported.call(x), jax.jit(per_example)(x))


def test_one_export_for_several_platforms():
    layer = make_layer("gru")
    x = random_inputs(layer)[0]
    exported = export(lambda x: layer(x), x, platforms=("cpu", "tpu"))
    assert "jaxrnn_fwd" in exported.mlir_module() and "stablehlo.while" in exported.mlir_module()
    assert_close(exported.call(x), reference.run(layer, x))


def test_plain_jax_needs_no_disabled_checks():
    layer = make_layer("gru")
    x = random_inputs(layer)[0]
    exported = jax.export.export(jax.jit(lambda x: layer(x, implementation="xla")))(x)
    assert_close(exported.call(x), reference.run(layer, x))


def test_a_layer_can_be_an_argument_and_a_result():
    layer = make_layer("composite")
    x = random_inputs(layer)[0]
    gradient = jax.grad(lambda layer, x: layer(x)[1].sum())
    restored = jax.export.deserialize(export(gradient, layer, x).serialize())
    assert_equal(restored.call(layer, x), jax.jit(gradient)(layer, x))


def test_every_kind_of_layer_keeps_its_options_through_bytes():
    names = "lstm_peephole_projection", "classic_gru", "rnn_leaky_relu", "dense_leaky_relu"
    layers = [random_layer(name) for name in names]
    summed = jaxrnn.Bidirectional(layers[1], layers[2], merge="sum")
    layers.append(jaxrnn.Stack([summed, jaxrnn.Reversed(random_layer("gru", 6))], dropout=0.25))
    in_bytes = functools.partial(jaxrnn.quantize, data_scale=40, output_dtype="uint8")
    layers += jax.eval_shape(lambda: [*map(jaxrnn.quantize, layers), in_bytes(summed)])
    restored = jax.export.deserialize(export(lambda layers: layers, layers).serialize())
    assert restored.out_tree == jax.tree.structure(layers)


def test_ready_cells_and_jaxs_activations_keep_through_bytes():
    key, ready = jax.random.key(0), jaxrnn.cells
    makers = ready.layer_norm_lstm, ready.layer_norm_gru, ready.indrnn, ready.mgu, ready.augru
    layers = [make(key, 3, 4) for make in (*makers, functools.partial(ready.slstm, heads=2))]
    layers.append(random_layer("lstm", activation=jax.numpy.sin, gate_activation=jax.nn.relu))
    restored = jax.export.deserialize(export(lambda layers: layers, layers).serialize())
    assert restored.out_tree == jax.tree.structure(layers)
    with pytest.raises(TypeError, match=r"cannot be serialised\. Close over it"):
        export(lambda layer: layer, random_layer("gru", activation=lambda v: v)).serialize()


CACHED_STEP = """
import jax, jax.monitoring
from support import assert_matches_reference, random_inputs, random_layer

events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
layer = random_layer("lstm")
assert_matches_reference(layer, *random_inputs(layer))
print(events.count("cache_hits"), events.count("cache_misses"))
"""


def test_a_second_process_compiles_nothing(tmp_path):
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONPATH": str(pathlib.Path(reference.__file__).parent),
    }

    def hits_and_misses():
        command = [sys.executable, "-c", CACHED_STEP]
        output = subprocess.check_output(command, env=os.environ | settings, timeout=300)
        return tuple(map(int, output.split()))

    hits, compiled = hits_and_misses()
    assert hits == 0 < compiled
    assert hits_and_misses() == (compiled, 0)
