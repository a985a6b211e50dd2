"""What LSTM, GRU and SimpleRNN share: the choice between precompiled stages and a scan."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrnn._layers import noise, options, placement
from jaxrnn._layers.checkpoints import run_checkpointed
from jaxrnn._layers.masking import Rows
from jaxrnn._layers.steps import Steps
from jaxrnn._layers.time_loop import run_steps
from jaxrnn._layers.weighted import CellLayer
from jaxrnn._plain.cell import Arrays
from jaxrnn._plain.problem import accumulation_dtype


class BuiltinLayer(CellLayer):
    """A float layer with options."""

    kernel: Any
    recurrent_dropout: float = 0.0
    zoneout: float = 0.0

    def _next_state(self, w: Arrays, a: jax.Array, state: Arrays, h: jax.Array) -> Arrays:
        """The step for the interpreter. A layer with options has its own, in formulas.py."""
        return self._cell.forward(w, a, state)[0]

    def _input_size(self, gates: int, hidden_size: int) -> int:
        return gates * hidden_size if self.kernel is None else self._matrix_shape("kernel")[0]

    def _is_optional(self, name: str) -> bool:
        return name == "kernel" or super()._is_optional(name)

    def _check_input(self, x: jax.Array) -> None:
        if self.kernel is not None:
            return super()._check_input(x)
        self._check_input_type(x)
        if x.shape[-1] != self.input_size:
            raise ValueError(
                f"{self._name}: with kernel=None x is already xW, and must have {self.input_size} "
                f"features, one for each column of recurrent_kernel, got shape {x.shape}."
            )

    def _run_state(
        self, x: jax.Array, weights: Arrays, state: Arrays, steps: Steps, key: jax.Array | None
    ) -> Arrays:
        changed = options.changed_options(self) | steps.changed_arguments()
        if key is None:
            changed.pop("recurrent_dropout", None)
        restart = self._given_state(steps.reset_to, steps, "reset_to")
        if not changed:
            return self._run_cell(x, weights, state, steps)

        dtype = jnp.result_type(x, *weights.values())
        wide, sizes = accumulation_dtype(dtype), self._cell.state_sizes
        w = {name: weight.astype(wide) for name, weight in weights.items()}
        zeros = {name: jnp.zeros(size, wide) for name, size in sizes.items()}
        state, restart = (
            zeros | {name: part.astype(wide) for name, part in given.items()}
            for given in (state, restart)
        )

        def run_chunk(x: jax.Array, state: Arrays, steps: Steps) -> Arrays:
            # With wide weights, their gradients are summed over the chunks in the wide type too.
            outputs = self._run_cell(x, w, state, steps)
            return {k: v.astype(dtype) if k == "y" else v for k, v in outputs.items()}

        # On a mesh, it is `run_steps` that gives a loop's carry the sharding that it must keep.
        if changed.keys() == {"checkpoint_every"} and not placement.is_on_mesh((x, w, state)):
            return run_checkpointed(run_chunk, x, state, steps)

        of_rows, of_steps = self._noise(key, steps, steps.length_of(x), wide)

        def step(state: Arrays, x: jax.Array, of_row: Arrays, of_step: Any) -> tuple[Arrays, Any]:
            a = x.astype(wide) @ w["kernel"] if "kernel" in w else x.astype(wide)
            if "bias" in w:
                a += jnp.broadcast_to(w["bias"], a.shape)
            h = state["h"] * of_row["dropout"] if "dropout" in of_row else state["h"]
            new = self._next_state(w, a, state, h)
            for name, old in state.items() if self.zoneout else ():
                if key is None:
                    new[name] += float(self.zoneout) * (old - new[name])
                else:
                    stays = noise.coins(of_row[name], of_step, float(self.zoneout))
                    new[name] = jnp.where(stays, old, new[name])
            return new, new["h"].astype(dtype)

        what = f"{self._name} with {options.listed(changed)}"
        rows = Rows(state, restart, of_rows)
        state, y = run_steps(what, step, w, rows, x, steps, initial=zeros, noise=of_steps)
        return state | {"y": y}

    def _noise(
        self, key: jax.Array | None, steps: Steps, length: int, dtype: Any
    ) -> tuple[Arrays, jax.Array | None]:
        """The random numbers of each row, and those of each step of each row."""
        if key is None:
            return {}, None
        shapes = {name: (*steps.batch_shape, n) for name, n in self._cell.state_sizes.items()}
        for_dropout, for_steps, *for_units = jax.random.split(key, 2 + len(shapes))
        of_rows = {}
        if self.recurrent_dropout:
            rate = float(self.recurrent_dropout)
            of_rows["dropout"] = noise.dropout_scales(for_dropout, rate, shapes["h"], dtype)
        if not self.zoneout:
            return of_rows, None
        of_rows |= dict(zip(shapes, map(noise.words, for_units, shapes.values()), strict=True))
        return of_rows, noise.words(for_steps, (length, *steps.batch_shape, 2))
