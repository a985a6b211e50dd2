"""Two processes on loopback, as in examples/data_parallel.py."""

import pickle
import re

import data_parallel as example
import jax
import pytest
from support import assert_close
from transformation_support import operations


def save_gradients_and_train(directory):
    arguments = example.make_model(), example.local_part(example.make_batch(0))
    compiled = jax.jit(jax.grad(example.loss)).lower(*arguments).compile()
    report = {
        "rows": sum(len(shard.data) for shard in arguments[1].x.addressable_shards),
        "operations": operations(compiled),
        "gradients": jax.device_get(compiled(*arguments)),
    }
    (directory / str(jax.process_index())).write_bytes(pickle.dumps(report))
    example.train(60)


@pytest.mark.soak
def test_two_processes_get_the_gradients_of_one_and_learn(tmp_path, capfd):
    example.launch(save_gradients_and_train, tmp_path)
    expected = jax.jit(jax.grad(example.loss))(example.make_model(), example.make_batch(0))
    for index in range(2):
        report = pickle.loads((tmp_path / str(index)).read_bytes())
        assert report["rows"] == example.ROWS // 2
        assert report["operations"]["upd"] == 2
        assert report["operations"]["all-reduce"] and not report["operations"]["all-gather"]
        assert_close(report["gradients"], expected)
    first, *_, last = map(float, re.findall(r"loss (\S+)", capfd.readouterr().out))
    assert last < first / 10
