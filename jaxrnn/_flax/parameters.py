"""Checks a cell's parameters one by one. Once they are side by side, their names are gone."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp

Products = Mapping[str, Mapping[str, Any]]
"""A cell's dense products by name, each with its `kernel` and perhaps a `bias`."""


def check_shapes(
    owner: str, products: Products, of_x: Sequence[str], gates: int, units: int | None
) -> None:
    """Checks that all products fit one cell, which has `units` if that is given.

    Args:
        owner: The cell, for the message.
        products: Those of h come last.
        of_x: The names of the products of x.
        gates: How many gates each product has.
        units: The cell's size. None takes it from the parameters, as Flax does from a carry.
    """

    def rows(name: str) -> int:
        return (jnp.shape(products[name]["kernel"]) or (0,))[0]

    units = rows(list(products)[-1]) if units is None else units
    for name, product in products.items():
        depth = rows(of_x[0]) if name in of_x else units
        expected = {"kernel": (depth, gates * units), "bias": (gates * units,)}
        for part, shape in expected.items():
            if part in product and (came := jnp.shape(product[part])) != shape:
                raise ValueError(
                    f"{owner}: the parameter {name}/{part} must have shape {shape} for "
                    f"{units} features, got {came}. Is the checkpoint another model's?"
                )
