"""The cells that are one activation: the simple RNN and the dense layer."""

import jax

from jaxrnn._plain.cell import Arrays, Cell


class DenseCell(Cell):
    """y = activation(a): a cell with no state, run for one step."""

    name = "dense"

    @property
    def state_sizes(self) -> dict[str, int]:
        return {}

    @property
    def field_sizes(self) -> dict[str, int]:
        return {"gates": self.hidden_size}

    def forward(self, w: Arrays, a: jax.Array, state: Arrays) -> tuple[Arrays, Arrays]:
        return {"h": self.activation(a)}, {"gates": self.activation.slope(a)}

    def backward(self, w: Arrays, record: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        return {}, {"gates": grad["h"] * record["gates"]}

    def update(self, tape: Arrays) -> Arrays:
        return {}


class SimpleCell(Cell):
    """h' = activation(a + hR)."""

    name = "rnn"

    @property
    def field_sizes(self) -> dict[str, int]:
        return {"gates": self.hidden_size, "previous_h": self.hidden_size}

    def forward(self, w: Arrays, a: jax.Array, state: Arrays) -> tuple[Arrays, Arrays]:
        total = a + state["h"] @ w["recurrent_kernel"]
        record = {"gates": self.activation.slope(total), "previous_h": state["h"]}
        return {"h": self.activation(total)}, record

    def backward(self, w: Arrays, record: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        d_total = grad["h"] * record["gates"]
        return {"h": d_total @ w["recurrent_kernel"].T}, {"gates": d_total}
