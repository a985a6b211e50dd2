"""What a cell is: its sizes, and one step of it, forward and backward.

Forward, a cell takes `a = xW + b` and its state, and fills in a *record*: named fields that hold
what the backward step needs. Backward, it overwrites some of those fields with gradients; the
first, "gates", always becomes the gradient of `a`. The records of all steps make up the tape.
"""

import abc
import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxrnn._plain.activations import Activation

Arrays = dict[str, jax.Array]


def join(*pieces: jax.Array) -> jax.Array:
    return jnp.concatenate(pieces, axis=-1)


def parts(array: jax.Array, count: int) -> list[jax.Array]:
    return jnp.split(array, count, axis=-1)


def outer_sum(operand: jax.Array, gradient: jax.Array) -> jax.Array:
    """Σ operandᵀ gradient over all steps and rows: the gradient of a weight matrix."""
    return jnp.einsum("...i,...j->ij", operand, gradient)


def column_sum(gradient: jax.Array) -> jax.Array:
    """Σ gradient over all steps and rows: the gradient of a weight vector."""
    return gradient.sum(tuple(range(gradient.ndim - 1)))


@dataclasses.dataclass(frozen=True)
class Cell(abc.ABC):
    """The sizes and options of a cell, and its maths. "h" is the output of a step."""

    input_size: int
    hidden_size: int
    _: dataclasses.KW_ONLY
    activation: Activation = dataclasses.field(default_factory=Activation)

    gates: ClassVar[int] = 1

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """What the kernels call this cell."""

    @property
    def output_size(self) -> int:
        return self.hidden_size

    @property
    def state_sizes(self) -> dict[str, int]:
        """The parts of the state, in the order of the carry."""
        return {"h": self.output_size}

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight that the cell can have. Biases may be left out."""
        width = self.gates * self.hidden_size
        recurrent = {"recurrent_kernel": (self.output_size, width)} if self.state_sizes else {}
        return {"kernel": (self.input_size, width), **recurrent, "bias": (width,)}

    @property
    @abc.abstractmethod
    def field_sizes(self) -> dict[str, int]:
        """The fields of a record, in their order on the tape."""

    def read_weights(self, arrays: Arrays) -> Arrays:
        """The weights as `forward` takes them. It uses a matrix only in `@` and to take columns."""
        return arrays

    @abc.abstractmethod
    def forward(self, w: Arrays, a: jax.Array, state: Arrays) -> tuple[Arrays, Arrays]:
        """Returns the new state and the step's record."""

    @abc.abstractmethod
    def backward(self, w: Arrays, record: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        """From the new state's gradient, returns the old state's and the fields to overwrite."""

    def update(self, tape: Arrays) -> Arrays:
        """The gradients of all weights but `kernel` and `bias`, from the tape after BWD."""
        return {"recurrent_kernel": outer_sum(tape["previous_h"], tape["gates"])}
