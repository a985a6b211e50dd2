"""Times the suite on JAX's default device, which is meant to be a GPU, in true float32.

Usage: python -m benchmarks.gpu [--shapes NAME ...]
"""

import argparse
import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.experimental import rnn

from benchmarks.cases import SHAPES, Case, Data, named_cases, random_data
from benchmarks.contestants import flax, jaxrnn, swap_major
from benchmarks.contestants.jitted import compiled_pass
from benchmarks.contestants.torch import make_module
from benchmarks.timing import Budget, Sampler, add_budget_arguments, best_times, sampler

KERNELS = "kernels"
TOLERANCE = 1e-4
"""Of y, in norm. TF32 would miss it."""

# A rival's name, how to time it, and its y.
Rival = tuple[str, Sampler, Any]


def _jitted(name: str, forward: Callable[..., Any], weights: Any, case: Case, data: Data) -> Rival:
    run = compiled_pass(forward, case.training, weights, data.x, data.dy)
    return name, sampler(run), run()[0] if case.training else run()


def _cudnn_in_jax(case: Case, data: Data) -> Rival:
    _, batch, inputs, hidden, steps = case.shape
    kernel, recurrent, bias = (data.weights[k] for k in ("kernel", "recurrent_kernel", "bias"))
    weights = np.concatenate([kernel.T, recurrent.T, bias, np.zeros_like(bias)], axis=None)

    def forward(weights: jax.Array, x: jax.Array) -> jax.Array:
        zeros, lengths = jnp.zeros((1, batch, hidden)), jnp.full(batch, steps)
        sizes = inputs, hidden, 1, 0.0, False
        return rnn.lstm(x, zeros, zeros, weights, lengths, *sizes, jax.lax.Precision.HIGHEST)[0]

    return _jitted("jax.experimental.rnn", forward, weights, case, data)


def _cudnn_in_torch(case: Case, data: Data) -> Rival:
    module = make_module(case, data.weights).cuda()
    x = torch.from_numpy(swap_major(data.x)).cuda().requires_grad_(case.training)
    dy = torch.from_numpy(swap_major(data.dy)).cuda()

    def run() -> torch.Tensor:
        with torch.set_grad_enabled(case.training):
            y, _ = module(x)
        if case.training:
            torch.autograd.grad(y, [x, *module.parameters()], dy)
        torch.cuda.synchronize()
        return y

    return "PyTorch", sampler(run), swap_major(run().detach().cpu().numpy())


def _forward(implementation: str | None, layer: Any, x: jax.Array) -> jax.Array:
    return layer(x, implementation=implementation)[1]


def _rivals(case: Case, data: Data) -> Iterator[Rival]:
    layer = jaxrnn.make_layer(case.cell, data.weights)
    for name, implementation in [(KERNELS, "ffi"), ("default", None)]:
        yield _jitted(name, functools.partial(_forward, implementation), layer, case, data)
    # Only the first of Flax's cells, the optimised one: compiling takes most of the time.
    entry = next(flax.entries(case, data))
    yield "Flax", entry.sample, entry.results()["y"]
    if case.cell == "lstm" and jax.default_backend() == "gpu":
        yield _cudnn_in_jax(case, data)
    if torch.cuda.is_available():
        yield _cudnn_in_torch(case, data)


def _times(case: Case, budget: Budget) -> dict[str, float]:
    rivals = list(_rivals(case, random_data(case)))
    ours = np.asarray(rivals[0][2])
    for name, _, y in rivals:
        if not (error := np.linalg.norm(y - ours) / np.linalg.norm(ours)) <= TOLERANCE:
            raise SystemExit(f"{case}: y of {name} differs from the kernels' by {error:.2g}.")
    return best_times({name: sample for name, sample, _ in rivals}, budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    add_budget_arguments(parser)
    arguments = parser.parse_args()
    jax.config.update("jax_default_matmul_precision", "highest")
    torch.backends.cudnn.allow_tf32 = False

    print(f"{jax.devices()[0].device_kind}. Each rival's time is a multiple of the kernels'.")
    if not torch.cuda.is_available():
        print("PyTorch is left out: it sees no GPU.")
    ratios: dict[tuple[str, str], list[float]] = {}
    for case in named_cases(*arguments.shapes):
        times = _times(case, Budget(arguments.rounds, arguments.seconds))
        ours = times.pop(KERNELS)
        rivals = "  ".join(f"{name} {time / ours:.2f}" for name, time in times.items())
        print(f"{case!s:22} {1e3 * ours:8.3f} ms  {rivals}", flush=True)
        for name, time in times.items():
            ratios.setdefault((case.mode, name), []).append(time / ours)
    for (mode, name), values in ratios.items():
        print(f"Geometric mean, {mode}: {name} {statistics.geometric_mean(values):.2f}")


if __name__ == "__main__":
    main()
