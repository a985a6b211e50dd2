"""Trains one model in two processes on this machine: `python examples/data_parallel.py`.

Each process holds half of every batch and a copy of the weights. The training step is the one that
a single process would run: `jit` sees the sharded batch and sums the gradients over the processes.
On a cluster, run `work` on every host, with the first host's address as the coordinator.
"""

import argparse
import multiprocessing
import multiprocessing.connection
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

import jaxrnn

PROCESSES, ROWS, LONGEST = 2, 64, 20
OPTIMIZER = optax.adam(1e-2)

Model = tuple[jaxrnn.LSTM, jaxrnn.Dense]


class Batch(NamedTuple):
    x: Any  # [N, LONGEST, 1]
    lengths: Any  # [N]
    sums: Any  # [N], of each row's valid steps: what the model is to predict


def make_model() -> Model:
    first, second = jax.random.split(jax.random.key(0))
    return jaxrnn.LSTM.init(first, 1, 32), jaxrnn.Dense.init(second, 32, 1)


def make_batch(step: int) -> Batch:
    rng = np.random.default_rng(step)
    x = rng.uniform(-1, 1, (ROWS, LONGEST, 1)).astype(np.float32)
    lengths = rng.integers(1, LONGEST + 1, ROWS, np.int32)
    return Batch(x, lengths, x[..., 0].sum(1, where=np.arange(LONGEST) < lengths[:, None]))


def local_part(batch: Batch) -> Batch:
    """One array for each field, of which this process holds only its own rows."""
    rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("data",)), PartitionSpec("data"))

    def distribute(array: np.ndarray) -> jax.Array:
        own = np.split(array, jax.process_count())[jax.process_index()]
        return jax.make_array_from_process_local_data(rows, own)

    return jax.tree.map(distribute, batch)


def loss(model: Model, batch: Batch) -> jax.Array:
    encoder, head = model
    carry, _ = encoder(batch.x, lengths=batch.lengths)
    return jnp.mean((head(encoder.output(carry))[:, 0] - batch.sums) ** 2)


@jax.jit
def train_step(model: Model, state: Any, batch: Batch) -> tuple[Model, Any, jax.Array]:
    value, gradients = jax.value_and_grad(loss)(model, batch)
    updates, state = OPTIMIZER.update(gradients, state)
    return optax.apply_updates(model, updates), state, value


def train(steps: int) -> None:
    model = make_model()  # The same key gives every process the same weights.
    state = OPTIMIZER.init(model)
    for step in range(steps):
        model, state, value = train_step(model, state, local_part(make_batch(step)))
        if jax.process_index() == 0 and (step % 50 == 0 or step == steps - 1):
            print(f"Step {step}: loss {float(value):.4f}", flush=True)
    jax.block_until_ready(model)


def work(coordinator: str, index: int, task: Callable[..., None], *arguments: Any) -> None:
    """Joins the other processes, which must come before any other use of JAX, and runs `task`."""
    jax.distributed.initialize(coordinator, PROCESSES, index, coordinator_bind_address=coordinator)
    task(*arguments)
    jax.distributed.shutdown()


def launch(task: Callable[..., None], *arguments: Any) -> None:
    """Runs `task(*arguments)` in each of the processes, and stops them all if one fails."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        coordinator = f"127.0.0.1:{unused.getsockname()[1]}"
    context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork.
    running = [
        context.Process(target=work, args=(coordinator, index, task, *arguments))
        for index in range(PROCESSES)
    ]
    for process in running:
        process.start()
    try:
        while running:
            ended = multiprocessing.connection.wait([process.sentinel for process in running])
            process = next(process for process in running if process.sentinel in ended)
            process.join()
            running.remove(process)
            if process.exitcode:
                raise SystemExit(f"A process failed with exit code {process.exitcode}.")
    finally:
        for process in running:
            process.kill()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Trains one model in two processes.")
    parser.add_argument("--steps", type=int, default=200, help="default: %(default)s")
    steps = parser.parse_args(argv).steps
    if steps < 1:
        parser.error(f"--steps must be at least 1, got {steps}")
    launch(train, steps)


if __name__ == "__main__":
    main()
