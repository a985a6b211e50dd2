"""Closed loops: decoding, and training steps with attention, sampling, matrices or noise."""

import functools
import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jaxrnn
from benchmarks.features._common import race
from benchmarks.scans import loops
from benchmarks.scans.suite import compile_pass, random_weights
from benchmarks.targets import Figure
from benchmarks.timing import Budget


def _speed(budget: Budget, forward: Callable[..., Any], training: bool, *args: Any) -> float:
    passes = [compile_pass(fun, training, *args) for fun in (jaxrnn.fuse(forward), forward)]
    ours, theirs = race(budget, *(one.call for one in passes))
    return theirs / ours


def _with_mean(speeds: Iterator[tuple[str, float]]) -> Iterator[Figure]:
    figures = [Figure(label, speed, "≥", 1) for label, speed in speeds]
    yield from figures
    yield Figure("Geometric mean", statistics.geometric_mean(f.value for f in figures), "≥", 1.8)


def decoding(budget: Budget) -> Iterator[Figure]:
    """Speed over `lax.scan`: an LSTM gives 100 tokens out of 100, each its next input."""

    def speeds() -> Iterator[tuple[str, float]]:
        forward = functools.partial(loops.decode, steps=100)
        for sampled, rows, units in itertools.product((False, True), (1, 8, 64), (128, 256)):
            weights, first = random_weights(loops.decoder_weights(units)), np.ones(rows, np.int32)
            key = jax.random.key(0) if sampled else None
            label = f"{'Sampled' if sampled else 'Greedy'}, N = {rows}, K = {units}"
            yield label, _speed(budget, forward, False, weights, first, key)

    return _with_mean(speeds())


def closed_training(budget: Budget) -> Iterator[Figure]:
    """Speed over `lax.scan` in training, at N = 32, C = 64, K = 128 and T = 50."""

    def speeds() -> Iterator[tuple[str, float]]:
        x = np.random.default_rng(1).standard_normal((50, 32, 64), np.float32)
        for name, loop in loops.LOOPS.items():
            weights = random_weights(loop.weights(64, 128))
            yield name, _speed(budget, loop.forward, True, weights, x, jax.random.key(0))

    return _with_mean(speeds())
