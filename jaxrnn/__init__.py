"""Fused recurrent layers for JAX."""

from jaxrnn import convert
from jaxrnn._int8.quantize import quantize
from jaxrnn._layers.cells import GRU, LSTM, SimpleRNN
from jaxrnn._layers.composites import Bidirectional, Reversed, Stack
from jaxrnn._layers.dense import Dense
from jaxrnn._runtime import export_checks, info

__all__ = [
    "GRU",
    "LSTM",
    "Bidirectional",
    "Dense",
    "Reversed",
    "SimpleRNN",
    "Stack",
    "convert",
    "export_checks",
    "info",
    "quantize",
]
