"""The problems that are timed, and the numbers that every contestant is given for them."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]

# "gru" applies its reset gate after the recurrent product, "classic_gru" before it.
GATES = {"lstm": 4, "gru": 3, "classic_gru": 3}
CELLS = ("lstm", "gru")
MODES = ("inference", "training")
SERVING_MODE = "serving"


class Shape(NamedTuple):
    name: str
    batch: int
    inputs: int
    hidden: int
    steps: int


SHAPES = {
    shape.name: shape
    for shape in [
        Shape("batch", 168, 512, 256, 50),
        Shape("wide", 64, 1024, 1024, 25),
        Shape("text", 32, 256, 512, 64),
        Shape("agent", 64, 128, 128, 128),
        Shape("series", 32, 16, 64, 200),
        Shape("serve", 1, 512, 512, 25),
        Shape("stream", 1, 64, 128, 100),
        Shape("odd", 7, 13, 50, 300),
    ]
}
DEEPBENCH = [
    Shape(f"deep{size}n{batch}", batch, size, size, steps)
    for size, steps in [(256, 150), (512, 25), (1024, 25)]
    for batch in (1, 4, 16, 64)
]
SERVING = [
    Shape(f"k{size}n{batch}t{steps}", batch, size, size, steps)
    for size, batch, steps in product((256, 512, 1024), (1, 4, 16, 32), (1, 5, 20))
]
# The shapes with enough work in each step to be limited by arithmetic.
LARGE = ("batch", "text", "wide")


class Case(NamedTuple):
    """Inference computes y. Training computes y and the gradients of the weights and x.

    Serving is inference on one chunk of a stream: each call gets the carry that the last one gave.
    """

    shape: Shape
    cell: str
    mode: str

    def __str__(self) -> str:
        return f"{self.shape.name} {self.cell} {self.mode}"

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def serving(self) -> bool:
        return self.mode == SERVING_MODE

    @property
    def flops(self) -> int:
        """Those of the matrix products alone. Each forward product has two backward ones."""
        _, batch, inputs, hidden, steps = self.shape
        forward = 2 * batch * steps * (inputs + hidden) * GATES[self.cell] * hidden
        return 3 * forward if self.training else forward


def all_cases(
    shapes: Iterable[Shape], cells: Iterable[str] = CELLS, modes: Iterable[str] = MODES
) -> list[Case]:
    return [Case(*parts) for parts in product(shapes, cells, modes)]


def named_cases(*names: str) -> list[Case]:
    return all_cases(SHAPES[name] for name in names)


class Data(NamedTuple):
    """In jaxrnn's conventions: its weights' names and gate order, and batch-major sequences."""

    weights: Arrays
    x: np.ndarray
    dy: np.ndarray


def random_data(case: Case) -> Data:
    """The same float32 numbers in every process."""
    rng = np.random.default_rng(0)

    def uniform(limit: float, *shape: int) -> np.ndarray:
        return (2 * rng.random(shape, np.float32) - 1) * limit

    _, batch, inputs, hidden, steps = case.shape
    columns = GATES[case.cell] * hidden
    weights = {
        "kernel": uniform(inputs**-0.5, inputs, columns),
        "recurrent_kernel": uniform(hidden**-0.5, hidden, columns),
        "bias": uniform(0.5, columns),
    }
    if case.cell == "gru":
        weights["candidate_bias"] = uniform(0.5, hidden)
    return Data(weights, uniform(1, batch, steps, inputs), uniform(1, batch, steps, hidden))
