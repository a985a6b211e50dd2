"""What the layers with weights share: checking them, and handing a call to the passes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrnn._layers import checks
from jaxrnn._layers.layer import Layer, shape_of
from jaxrnn._layers.recurrent import NO_LAYER_AXIS, Carry, RecurrentLayer
from jaxrnn._layers.steps import Steps
from jaxrnn._ops.autodiff import run_fused
from jaxrnn._plain.cell import Arrays, Cell, Role
from jaxrnn._plain.problem import accumulation_dtype

TRANSPOSED = (
    " It looks transposed: weights here are [in, out], PyTorch's are [out, in] "
    "(see jaxrnn.convert.from_torch)."
)


class WeightedLayer(Layer):
    """A layer that is one cell and its weights."""

    @property
    def _cell(self) -> Cell:
        """The cell, with its sizes read from the trailing axes of the weights."""
        raise NotImplementedError

    @property
    def input_size(self) -> int:
        return self._cell.input_size

    @property
    def output_size(self) -> int:
        return self._cell.output_size

    def _matrix_shape(self, name: str) -> tuple[int, int]:
        weight = getattr(self, name)
        shape = () if weight is None else shape_of(weight)
        if len(shape) < 2 or 0 in shape[-2:]:
            came = None if weight is None else f"shape {shape}"
            raise ValueError(f"{self._name}: {name} must be a non-empty matrix, got {came}.")
        return shape[-2], shape[-1]

    def _is_optional(self, name: str) -> bool:
        return name in self._cell.names(Role.BIAS)

    def _checked_weights(self) -> Arrays:
        weights, cell = {}, self._cell
        for name, expected in cell.weight_shapes.items():
            if self._is_optional(name) and getattr(self, name) is None:
                continue
            weight = weights[name] = checks.as_float_array(self._name, name, getattr(self, name))
            if weight.shape != expected:
                hint = _shape_hint(weight.shape, expected)
                if name == "bias" and cell.state_sizes:
                    hint = _two_biases_hint(weight.shape, expected[0], cell.gates) or hint
                if not cell.state_sizes and weight.shape == (cell.input_size,):
                    hint = f" Check kernel {weights['kernel'].shape}.{TRANSPOSED}"
                raise ValueError(
                    f"{self._name}: {name} must have shape {expected} for {cell.hidden_size} "
                    f"units, got {weight.shape}.{hint}"
                )
        return weights

    def _check_input_type(self, x: jax.Array) -> None:
        checks.check_input_type(self._name, x)

    def _check_input(self, x: jax.Array) -> None:
        self._check_input_type(x)
        kernel_shape = self._matrix_shape("kernel")
        if x.shape[-1] != kernel_shape[0]:
            hint = ""
            if x.shape[-1] == kernel_shape[1]:
                hint = f" Check the kernel.{TRANSPOSED}"
            elif kernel_shape[0] == 1:
                hint = " For one feature, pass x[..., None]."
            raise ValueError(
                f"{self._name}: x has {x.shape[-1]} features (shape {x.shape}), but kernel "
                f"{kernel_shape} expects {kernel_shape[0]}.{hint}"
            )

    def _run_cell(self, x: jax.Array, weights: Arrays, state: Arrays, steps: Steps) -> Arrays:
        """Returns y and the final state by name, from checked arrays."""
        problem = steps.problem(self._cell, jnp.result_type(x, *weights.values()))
        given = {"x": x, **weights, **state}
        operands = {name: array.astype(problem.dtype_of(name)) for name, array in given.items()}
        return steps.run(run_fused, problem, operands)


class CellLayer(WeightedLayer, RecurrentLayer):
    """A recurrent layer that is one cell and its weights."""

    def output(self, carry: Carry) -> jax.Array:
        state = self._state_from(carry)
        if "h" not in state:
            raise ValueError(f"{self._name}: output needs a carry with its h, got None.")
        return self._broadcast_state("h", state["h"], state["h"].shape[:-1])

    def _hidden_size(self, gates: int) -> int:
        rows, columns = self._matrix_shape("recurrent_kernel")
        if columns != gates * rows:
            raise ValueError(
                f"{self._name}: recurrent_kernel must be [K, {gates if gates > 1 else ''}K], got "
                f"{(rows, columns)}.{TRANSPOSED if rows == gates * columns else ''}"
            )
        return rows

    def _state_from(self, carry: Carry, role: str = "carry") -> Arrays:
        """The parts of a carry by name, without those that are None."""
        sizes = self._cell.state_sizes
        if len(sizes) > 1:
            parts = self._split_carry(carry, len(sizes), f"a tuple ({', '.join(sizes)})", role)
        else:
            parts = [carry]
        state = {}
        for name, part in zip(sizes, parts, strict=True):
            if isinstance(part, tuple):
                raise TypeError(
                    f"{self._name}: {role} {name} must be an array, got a tuple of {len(part)}."
                )
            if part is not None:
                state[name] = self._checked_state(name, part, role)
        return state

    def _checked_state(self, name: str, part: Any, role: str) -> jax.Array:
        return checks.as_float_array(self._name, f"{role} {name}", part)

    def _carry_from(self, state: Arrays) -> Carry:
        parts = tuple(state[name] for name in self._cell.state_sizes)
        return parts if len(parts) > 1 else parts[0]

    def _zero_carry(self, batch_shape: tuple[int, ...], dtype: DTypeLike | None) -> Carry:
        if dtype is None:
            widest = max(map(jnp.result_type, jax.tree.leaves(self)), key=lambda t: t.itemsize)
            dtype = accumulation_dtype(widest)
        dtype = checks.as_float_type(self._name, dtype)
        sizes = self._cell.state_sizes
        return self._carry_from({k: jnp.zeros((*batch_shape, n), dtype) for k, n in sizes.items()})

    def _broadcast_state(
        self, name: str, part: jax.Array, batch: tuple[int, ...], role: str = "carry"
    ) -> jax.Array:
        shape = (*batch, self._cell.state_sizes[name])
        pairs = zip(reversed(part.shape[:-1]), reversed(batch), strict=False)
        fits = part.shape[-1:] == shape[-1:] and all(have in (1, want) for have, want in pairs)
        if part.ndim > len(shape) or not fits:
            hint = ""
            if part.ndim == len(shape) + 1:
                hint = NO_LAYER_AXIS
            raise ValueError(
                f"{self._name}: {role} {name} must have shape {shape}, or batch axes that "
                f"broadcast to it, got {part.shape}.{hint}"
            )
        # Only the rank: `run_on_shards` repeats the rows, on the devices that hold them.
        return part.reshape((1,) * (len(shape) - part.ndim) + part.shape)

    def _given_state(self, carry: Carry, steps: Steps, role: str) -> Arrays:
        """The checked parts of a carry by name, each with the batch's rank."""
        given = self._state_from(carry, role)
        return {k: self._broadcast_state(k, v, steps.batch_shape, role) for k, v in given.items()}

    def _run_state(
        self, x: jax.Array, weights: Arrays, state: Arrays, steps: Steps, key: jax.Array | None
    ) -> Arrays:
        """As `_run_cell`, with all that a call can ask for."""
        raise NotImplementedError

    def _apply(
        self, x: jax.Array, carry: Carry, steps: Steps, key: jax.Array | None
    ) -> tuple[Carry, Any]:
        weights = self._checked_weights()
        self._check_input(x)
        given = self._given_state(carry, steps, "carry")
        outputs = self._run_state(x, weights, given, steps, key)
        outputs |= {name: outputs[name].astype(part.dtype) for name, part in given.items()}
        return self._carry_from(outputs), outputs["y"] if steps.return_sequences else None


def _two_biases_hint(came: tuple[Any, ...], size: int, gates: int) -> str:
    """Other libraries keep one bias for x and one for h. The kernel has shown it is no ensemble."""
    if came == (2, size) and gates == 3:
        return (
            " Keras stores a GRU's bias so, and orders its gates differently: "
            "use jaxrnn.convert.from_keras."
        )
    if came in ((2, size), (2 * size,), (1, 2 * size)):
        return (
            " It looks like one bias for x and one for h, as ONNX and PyTorch have: "
            "use jaxrnn.convert.from_onnx or from_torch."
        )
    return ""


def _shape_hint(came: tuple[Any, ...], expected: tuple[Any, ...]) -> str:
    if len(came) > len(expected) and came[-len(expected) :] == expected:
        return " To run a stack of weights as an ensemble, call the layer under jax.vmap."
    return TRANSPOSED if len(came) == len(expected) == 2 and came[0] == expected[1] else ""
