"""`shard_map`, and `vmap` over a sharded axis. Needs four devices, like sharded_batches.py."""

import functools

import jax
import pytest
from jax.sharding import PartitionSpec as P
from mesh_support import assert_gathers_nothing, each_mesh_kind, make_mesh, shard
from support import assert_close, random_inputs, random_like
from transformation_support import LAYERS, kernel_shapes, loss, make_layer, ragged, stack


def compare(function, mesh, arguments, specs):
    """Compares a function of sharded arguments with itself on one device. Returns it compiled."""
    sharded = [shard(tree, mesh, *spec) for tree, spec in zip(arguments, specs, strict=True)]
    with jax.set_mesh(mesh):
        compiled = jax.jit(function).lower(*sharded).compile()
        actual = compiled(*sharded)
    assert_close(actual, jax.jit(function)(*arguments))
    return compiled


@pytest.mark.parametrize(
    ("name", "implementation", "check_vma"),
    [
        *((name, "ffi", True) for name in LAYERS),
        ("lstm_all_options", "ffi", True),
        ("mgu", "ffi", True),
        ("lstm", "xla", True),
        ("dense_tanh", "xla", True),
        ("lstm", "ffi", False),
    ],
)
def test_gradient_of_shard_map(name, implementation, check_vma):
    mesh, layer = make_mesh("Explicit", data=4), make_layer(name)
    x, options = random_inputs(layer, (8,))[0], ragged((8,))
    learned = random_inputs(layer, ())[1]
    whole = functools.partial(loss, implementation=implementation)
    mapped = jax.shard_map(
        lambda *arguments: jax.lax.psum(whole(*arguments), "data"),
        mesh=mesh,
        in_specs=(P(), P("data"), P(), P("data")),
        out_specs=P(),
        check_vma=check_vma,
    )
    arguments = layer, shard(x, mesh, "data"), learned, shard(options, mesh, "data")
    with jax.set_mesh(mesh):
        compiled = jax.jit(jax.grad(mapped, (0, 1, 2))).lower(*arguments).compile()
        actual = compiled(*arguments)
    assert_gathers_nothing(compiled)
    assert_close(actual, jax.jit(jax.grad(whole, (0, 1, 2)))(layer, x, learned, options))


@pytest.mark.parametrize(
    ("kind", "manual"), [("Auto", "data model"), ("Auto", "data"), ("Explicit", "data")]
)
def test_derivatives_inside_shard_map(kind, manual):
    mesh, layer = make_mesh(kind, data=2, model=2), make_layer("lstm")
    x = random_inputs(layer, (8,))[0]

    def product(layer, x):
        return jax.jvp(lambda layer: jax.grad(loss)(layer, x), (layer,), (layer,))

    mapped = jax.shard_map(
        product, mesh=mesh, in_specs=(P(), P("data")), out_specs=P(), axis_names=set(manual.split())
    )
    actual = jax.jit(mapped)(layer, shard(x, mesh, ("data", "model")))
    assert_close(actual, jax.jit(product)(layer, x))


@pytest.mark.parametrize("implementation", ["ffi", "xla"])
def test_gradient_of_a_shard_map_over_part_of_an_explicit_mesh(implementation):
    mesh, layer = make_mesh("Explicit", data=2, model=2), make_layer("gru")
    x, whole = random_inputs(layer, (8,))[0], functools.partial(loss, implementation=implementation)
    mapped = jax.shard_map(
        lambda layer, x: jax.lax.psum(whole(layer, x), "data"),
        in_specs=(P(), P("data")),
        out_specs=P(),
        axis_names={"data"},
    )
    with jax.set_mesh(mesh):
        actual = jax.jit(jax.grad(mapped, (0, 1)))(layer, shard(x, mesh, ("data", "model")))
    assert_close(actual, jax.jit(jax.grad(whole, (0, 1)))(layer, x))


def ensemble_step(implementation, in_axes=(0, None)):
    mapped = jax.vmap(functools.partial(loss, implementation=implementation), in_axes)
    return jax.value_and_grad(lambda *arguments: mapped(*arguments).sum(), (0, 1))


@each_mesh_kind
@pytest.mark.parametrize("implementation", ["ffi", "xla"])
def test_an_ensemble_with_a_member_on_each_device(kind, implementation):
    members = stack([make_layer("gru", seed=seed) for seed in range(4)])
    arguments = members, random_inputs(members, (2,))[0]
    mesh = make_mesh(kind, model=4)
    compiled = compare(ensemble_step(implementation), mesh, arguments, [("model",), ()])
    assert_gathers_nothing(compiled)
    if implementation == "ffi":
        assert kernel_shapes(compiled, "fwd")[0]["kernel"] == (1, 3, 18)


@each_mesh_kind
def test_an_ensemble_on_a_sharded_batch(kind):
    members = stack([make_layer("gru", seed=seed) for seed in range(2)])
    arguments = members, random_inputs(members, (8,))[0]
    mesh = make_mesh(kind, data=4)
    assert_gathers_nothing(compare(ensemble_step("ffi"), mesh, arguments, [(), ("data",)]))


@each_mesh_kind
def test_an_ensemble_and_its_batch_both_sharded(kind):
    members = stack([make_layer("gru", seed=seed) for seed in range(2)])
    arguments = members, random_inputs(members, (6,))[0]
    mesh = make_mesh(kind, model=2, data=2)
    compiled = compare(ensemble_step("ffi"), mesh, arguments, [("model",), ("data",)])
    assert kernel_shapes(compiled, "bwd")[0]["y"] == (1, 3, 5, 6)
    if kind == "Auto":  # On an explicit mesh, JAX gathers a mapped axis around a shard_map.
        assert_gathers_nothing(compiled)


@each_mesh_kind
@pytest.mark.parametrize("per_example", [False, True], ids=["grad(vmap)", "vmap(grad)"])
def test_mapping_over_sharded_examples(kind, per_example):
    layer, axes = make_layer("lstm"), (None, 0, None, 0)
    learned = random_like(layer.initial_carry(()))
    arguments = layer, random_inputs(layer, (8,))[0], learned, ragged((8,))
    step = jax.vmap(jax.grad(loss, (0, 2)), axes) if per_example else ensemble_step("ffi", axes)
    specs = [(), ("data",), (), ("data",)]
    compiled = compare(step, make_mesh(kind, data=4), arguments, specs)
    assert_gathers_nothing(compiled)
    assert kernel_shapes(compiled, "fwd")[0]["x"] == (1, 2, 5, 3)
