"""Meshes for the tests that test_sharding.py runs on four devices."""

import jax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from transformation_support import operations

each_mesh_kind = pytest.mark.parametrize("kind", ["Auto", "Explicit"])


def make_mesh(kinds, **sizes):
    """A mesh such as `make_mesh("Auto", data=4)`. `kinds` may name one type for each axis."""
    types = [AxisType[kind] for kind in kinds.split()]
    types *= len(sizes) // len(types)
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), tuple(types))


def shard(tree, mesh, *spec):
    """Shards each leaf by as much of `spec` as it has axes."""
    return jax.tree.map(lambda a: jax.device_put(a, NamedSharding(mesh, P(*spec[: a.ndim]))), tree)


def assert_gathers_nothing(compiled):
    found = operations(compiled)
    assert not found.keys() & {"all-gather", "all-to-all", "collective-permute"}, found
