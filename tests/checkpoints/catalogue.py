"""The layers and modules whose stored format is guarded by a file in `saved/`.

To guard another, add it here and run `PYTHONPATH=tests python tests/checkpoints/catalogue.py`.
That writes only the files that are missing: users hold checkpoints like the old ones.
"""

import functools
from pathlib import Path

import jax
import numpy as np
import reference
from flax import nnx
from support import random_layer, random_like

import jaxrnn
import jaxrnn.linen
import jaxrnn.nnx

SAVED = Path(__file__).parent / "saved"
C, K = 3, 4
X = jax.ShapeDtypeStruct((2, 5, C), np.float32)

_layer = functools.partial(random_layer, input_size=C, hidden_size=K)

LAYERS = {
    "lstm": lambda: _layer("lstm"),
    "lstm_peephole_projection": lambda: _layer("lstm_peephole_projection"),
    "gru": lambda: _layer("gru"),
    "classic_gru": lambda: _layer("classic_gru"),
    "simple_rnn": lambda: _layer("rnn_leaky_relu"),
    "dense": lambda: _layer("dense_tanh"),
    "composites": lambda: jaxrnn.Stack(
        [
            jaxrnn.Bidirectional(_layer("lstm"), _layer("gru")),
            jaxrnn.Reversed(_layer("rnn_tanh", input_size=2 * K)),
        ]
    ),
}

MODULES = {
    "module_lstm": ("LSTM", {"peephole": True, "projection_size": 2}),
    "module_gru": ("GRU", {"num_layers": 2, "bidirectional": True}),
    "module_simple_rnn": ("SimpleRNN", {}),
    "module_dense": ("Dense", {"activation": "sigmoid"}),
}
"""One file serves both flavours, since they have the same parameters."""


def linen_module(name):
    """The module, and the shapes of its parameters."""
    cls, options = MODULES[name]
    module = getattr(jaxrnn.linen, cls)(K, **options)
    return module, jax.eval_shape(module.init, jax.random.key(0), X)["params"]


def nnx_module(name):
    """The module, with shapes in place of its parameters."""
    cls, options = MODULES[name]
    return nnx.eval_shape(lambda: getattr(jaxrnn.nnx, cls)(C, K, rngs=nnx.Rngs(0), **options))


def by_path(tree):
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _write(name, weights, layer):
    path, x = SAVED / f"{name}.npz", random_like(X)
    if not path.exists():
        carry, y = reference.run(layer, x)
        np.savez(path, **by_path({"weights": weights, "x": x, "carry": carry, "y": y}))


def _write_missing_files():
    for name, build in LAYERS.items():
        layer = random_like(build(), scale=lambda shape: 0.5)
        _write(name, layer, layer)
    for name in MODULES:
        module, shapes = linen_module(name)
        params = random_like(shapes, scale=lambda shape: 0.5)
        _write(name, params, module.bind({"params": params}).as_layer())


if __name__ == "__main__":
    _write_missing_files()
