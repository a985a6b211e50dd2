"""Training steps on sharded batches. Needs JAX_NUM_CPU_DEVICES=4, which test_sharding.py sets."""

import contextlib

import jax
import numpy as np
import pytest
import reference
from jax.sharding import PartitionSpec as P
from mesh_support import assert_gathers_nothing, each_mesh_kind, make_mesh, shard
from support import assert_close, random_inputs, random_like
from transformation_support import (
    LAYERS,
    call,
    kernel_shapes,
    loss,
    make_layer,
    operations,
    ragged,
)

import jaxrnn


def check_step(
    mesh,
    name="lstm",
    batch=(8,),
    spec=("data",),
    *,
    time_major=False,
    implementation="ffi",
    weights=(),
    learned_carry=False,
    context=jax.set_mesh,
):
    """Compares a sharded step with the reference, and returns the compiled step."""
    layer = make_layer(name)
    x, carry, cotangents = random_inputs(layer, batch, time_major=time_major)
    dense = isinstance(layer, jaxrnn.Dense)
    options = {} if dense else ragged(batch, time_major=time_major)
    layout = {} if dense else {"time_major": time_major}
    if learned_carry:
        carry = random_like(layer.initial_carry(()))

    def step(layer, x, carry, cotangents, options):
        values, pullback = jax.vjp(
            lambda *inputs: call(*inputs, options | layout, implementation), layer, x, carry
        )
        return {"values": values, "gradients": pullback(cotangents)}

    sequence = (None, *spec) if time_major else spec
    arguments = (
        shard(layer, mesh, *weights),
        shard(x, mesh, *sequence),
        shard(carry, mesh, *() if learned_carry else spec),
        (shard(cotangents[0], mesh, *spec), shard(cotangents[1], mesh, *sequence)),
        {k: shard(v, mesh, *spec if k == "lengths" else sequence) for k, v in options.items()},
    )
    with context(mesh):
        compiled = jax.jit(step).lower(*arguments).compile()
        actual = compiled(*arguments)
    expected = reference.values_and_gradients(layer, x, carry, cotangents, **options, **layout)
    assert_close(actual, expected)
    if not weights:
        assert actual["values"][1].sharding.is_equivalent_to(arguments[1].sharding, x.ndim)
    return compiled


@each_mesh_kind
@pytest.mark.parametrize("name", [*LAYERS, "lstm_all_options", "mgu"])
def test_a_step_gathers_nothing(kind, name):
    compiled = check_step(make_mesh(kind, data=4), name)
    assert_gathers_nothing(compiled)
    assert operations(compiled)["all-reduce"] and not operations(compiled)["while"]


@each_mesh_kind
@pytest.mark.parametrize("time_major", [False, True])
def test_each_device_runs_its_own_rows(kind, time_major):
    compiled = check_step(make_mesh(kind, data=4), time_major=time_major)
    assert_gathers_nothing(compiled)
    operands, _ = kernel_shapes(compiled, "fwd")
    assert operands["x"] == ((1, 5, 2, 3) if time_major else (1, 2, 5, 3))
    assert operands["kernel"] == (1, 3, 24)


@each_mesh_kind
@pytest.mark.parametrize(
    "options",
    [
        {"implementation": "xla"},
        {"implementation": "xla", "name": "dense_tanh"},
        {"learned_carry": True},
        {"batch": (4, 3)},
        {"batch": (3, 4), "spec": (None, "data"), "time_major": True},
        {"context": contextlib.nullcontext},
    ],
    ids=str,
)
def test_variations_gather_nothing(kind, options):
    assert_gathers_nothing(check_step(make_mesh(kind, data=4), **options))


@pytest.mark.parametrize(
    ("kinds", "batch", "spec"),
    [
        ("Auto", (8,), ("data",)),
        ("Auto", (6,), ("model",)),
        ("Auto", (8,), (("data", "model"),)),
        ("Auto", (2, 6), ("data", "model")),
        ("Explicit", (8,), ("model",)),
        ("Explicit", (8,), (("data", "model"),)),
        ("Explicit", (2, 4), ("model", "data")),
        ("Explicit Auto", (8,), ("data",)),
        ("Explicit Auto", (8,), (("data", "model"),)),
    ],
    ids=str,
)
def test_two_dimensional_meshes_gather_nothing(kinds, batch, spec):
    assert_gathers_nothing(check_step(make_mesh(kinds, data=2, model=2), "gru", batch, spec))


@each_mesh_kind
@pytest.mark.parametrize("rows", [3, 6])
def test_rows_that_the_devices_cannot_share(kind, rows):
    check_step(make_mesh(kind, data=4), "gru", (rows,), ())


@each_mesh_kind
@pytest.mark.parametrize("implementation", ["ffi", "xla"])
def test_sharded_weights(kind, implementation):
    mesh = make_mesh(kind, data=2, model=2)
    check_step(mesh, weights=(None, "model"), implementation=implementation)


@each_mesh_kind
def test_sharded_time_and_features_are_gathered(kind):
    mesh, layer = make_mesh(kind, data=2, model=2), make_layer("gru")
    x, options = random_inputs(layer, (4,), 6)[0], ragged((4,), 6)
    actual = layer(shard(x, mesh, "data", "model"), **options)
    assert_close(actual, reference.run(layer, x, **options))
    wide = jaxrnn.Dense.init(jax.random.key(0), 6, 2)
    assert_close(wide(shard(actual[1], mesh, "data", None, "model")), wide(np.asarray(actual[1])))


@each_mesh_kind
def test_dropout_does_not_depend_on_the_sharding(kind):
    mesh, layer = make_mesh(kind, data=4), make_layer("composite")
    x = random_inputs(layer, (8,))[0]
    step = jax.jit(jax.grad(lambda layer, x: loss(layer, x, None, {"key": jax.random.key(1)})))
    with jax.set_mesh(mesh):
        compiled = step.lower(layer, shard(x, mesh, "data")).compile()
        actual = compiled(layer, shard(x, mesh, "data"))
    assert_gathers_nothing(compiled)
    assert_close(actual, step(layer, x))


@each_mesh_kind
@pytest.mark.parametrize("context", [contextlib.nullcontext, jax.disable_jit])
def test_gradient_without_jit(kind, context):
    mesh, layer = make_mesh(kind, data=4), make_layer("rnn_tanh")
    x = random_inputs(layer, (8,))[0]
    with jax.set_mesh(mesh), context():
        actual = jax.grad(loss)(layer, shard(x, mesh, "data"))
    assert_close(actual, jax.jit(jax.grad(loss))(layer, x))


@each_mesh_kind
def test_int8_gathers_nothing(kind):
    layer = jaxrnn.quantize(make_layer("gru"))
    x = random_inputs(make_layer("gru"), (8,))[0]
    sharded = shard(x, make_mesh(kind, data=4), "data")
    compiled = jax.jit(call).lower(layer, sharded).compile()
    assert_gathers_nothing(compiled)
    assert_close(compiled(layer, sharded), layer(x))


@each_mesh_kind
def test_hessian_vector_product(kind):
    mesh, layer = make_mesh(kind, data=4), make_layer("gru")
    x, options = random_inputs(layer, (8,))[0], ragged((8,))

    @jax.jit
    def product(layer, x, options):
        return jax.jvp(lambda w: jax.value_and_grad(loss)(w, x, None, options), (layer,), (layer,))

    assert_close(product(layer, *shard((x, options), mesh, "data")), product(layer, x, options))


@each_mesh_kind
def test_steps_in_a_scan(kind):
    mesh, layer = make_mesh(kind, data=4), make_layer("lstm")
    x, carry, _ = random_inputs(layer, (8,), time_major=True)
    with jax.set_mesh(mesh):
        actual = jax.jit(lambda layer, *rest: jax.lax.scan(layer.step, *rest))(
            layer, shard(carry, mesh, "data"), shard(x, mesh, None, "data")
        )
    assert_close(actual, reference.run(layer, x, carry, time_major=True))


@each_mesh_kind
def test_an_exported_step_stays_sharded(kind):
    mesh, layer = make_mesh(kind, data=4), make_layer("gru")
    x = random_inputs(layer, (8,))[0]
    step = jax.jit(lambda x: jax.grad(loss)(layer, x).kernel)
    with jax.set_mesh(mesh):
        sharded = shard(x, mesh, "data")
        exported = jax.export.export(step, disabled_checks=jaxrnn.export_checks())(sharded)
        compiled = jax.jit(exported.call).lower(sharded).compile()
        actual = compiled(sharded)
    assert_gathers_nothing(compiled)
    assert_close(actual, step(x))


def test_an_export_for_one_device_runs_on_a_mesh():
    layer = make_layer("rnn_tanh")
    x = random_inputs(layer, (8,))[0]
    export = jax.export.export(jax.jit(lambda x: layer(x)), disabled_checks=jaxrnn.export_checks())
    actual = jax.jit(export(x).call)(shard(x, make_mesh("Auto", data=4), "data"))
    assert_close(actual, reference.run(layer, x))


@each_mesh_kind
def test_info_inside_a_mesh(kind):
    expected, found = jaxrnn.info(), []

    def ask(x):
        found.append(jaxrnn.info())
        return x

    with jax.set_mesh(make_mesh(kind, data=4)):
        jax.jit(ask)(ask(1.0))
        jax.jit(jax.shard_map(ask, in_specs=P(), out_specs=P()))(1.0)
    assert found == [expected] * 3


@each_mesh_kind
def test_inference_in_two_directions_gathers_nothing(kind):
    mesh, layer = make_mesh(kind, data=4), make_layer("composite")
    x, _, _ = random_inputs(layer, (8,))
    with jax.set_mesh(mesh):
        arguments = shard(layer, mesh), shard(x, mesh, "data")
        compiled = jax.jit(call).lower(*arguments).compile()
        actual = compiled(*arguments)
    assert_gathers_nothing(compiled)
    assert (operations(compiled)["fwd"], operations(compiled)["fwd_pair"]) == (3, 0)
    assert_close(actual, call(layer, x, implementation="xla"))
