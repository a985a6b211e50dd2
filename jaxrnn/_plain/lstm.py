"""The LSTM. Gates: input i, forget f, candidate g, output o."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from jaxrnn._plain.cell import Arrays, Cell, Role, Weight, column_sum, join, outer_sum, parts


@dataclasses.dataclass(frozen=True)
class LstmCell(Cell):
    """The LSTM, with or without peepholes and a projection."""

    peephole: bool = False
    projection_size: int | None = None

    gates = 4

    @property
    def name(self) -> str:
        return "lstm" + "_peephole" * self.peephole + "_projection" * bool(self.projection_size)

    @property
    def output_size(self) -> int:
        return self.projection_size or self.hidden_size

    @property
    def state_sizes(self) -> dict[str, int]:
        return {"c": self.hidden_size, "h": self.output_size}

    @property
    def weights(self) -> dict[str, Weight]:
        weights, k = super().weights, self.hidden_size
        if self.peephole:
            weights["peephole"] = Weight(Role.VECTOR, (3, k))
        if self.projection_size:
            weights["projection"] = Weight(Role.PROJECTION, (k, self.projection_size))
        return weights

    @property
    def field_sizes(self) -> dict[str, int]:
        k, p = self.hidden_size, self.output_size
        sizes = {"gates": 4 * k, "previous_c": k}
        if self.peephole:
            sizes["d_peephole"] = 3 * k
        if self.projection_size:
            return {**sizes, "unprojected": k, "previous_h": p, "dh": p}
        return {**sizes, "previous_h": p}

    def _peek(self, w: Arrays, gate: int, value: jax.Array) -> jax.Array | float:
        """`value` times the peephole of the input (0), forget (1) or output (2) gate."""
        return jnp.broadcast_to(w["peephole"][gate], value.shape) * value if self.peephole else 0.0

    def forward(self, w: Arrays, a: jax.Array, state: Arrays) -> tuple[Arrays, Arrays]:
        previous_c = state["c"]
        i, f, g, o = parts(a + state["h"] @ w["recurrent_kernel"], 4)
        i = sigmoid(i + self._peek(w, 0, previous_c))
        f = sigmoid(f + self._peek(w, 1, previous_c))
        g = jnp.tanh(g)
        c = f * previous_c + i * g
        o = sigmoid(o + self._peek(w, 2, c))
        h = o * jnp.tanh(c)
        record = {"gates": join(i, f, g, o), "previous_c": previous_c, "previous_h": state["h"]}
        if self.peephole:
            record["d_peephole"] = jnp.zeros_like(join(i, f, o))
        if self.projection_size:
            record["unprojected"] = h
            h = h @ w["projection"]
            record["dh"] = jnp.zeros_like(h)
        return {"c": c, "h": h}, record

    def backward(self, w: Arrays, record: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        i, f, g, o = parts(record["gates"], 4)
        previous_c = record["previous_c"]
        c = f * previous_c + i * g
        tanh_c = jnp.tanh(c)
        dh = grad["h"] @ w["projection"].T if self.projection_size else grad["h"]
        do = dh * tanh_c * o * (1 - o)
        dc = grad["c"] + dh * o * (1 - tanh_c * tanh_c) + self._peek(w, 2, do)
        di = dc * g * i * (1 - i)
        df = dc * previous_c * f * (1 - f)
        dg = dc * i * (1 - g * g)
        fields = {"gates": join(di, df, dg, do)}
        if self.peephole:
            fields["d_peephole"] = join(di * previous_c, df * previous_c, do * c)
        if self.projection_size:
            fields["dh"] = grad["h"]
        return {
            "c": dc * f + self._peek(w, 0, di) + self._peek(w, 1, df),
            "h": fields["gates"] @ w["recurrent_kernel"].T,
        }, fields

    def update(self, tape: Arrays) -> Arrays:
        gradients = super().update(tape)
        if self.peephole:
            gradients["peephole"] = column_sum(tape["d_peephole"]).reshape(3, -1)
        if self.projection_size:
            gradients["projection"] = outer_sum(tape["unprojected"], tape["dh"])
        return gradients
