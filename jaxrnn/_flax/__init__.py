"""What `jaxrnn.linen` and `jaxrnn.nnx` are made of. Only this package imports Flax."""

import importlib.util

if importlib.util.find_spec("flax") is None:
    raise ModuleNotFoundError(
        "This part of jaxrnn needs Flax. Install it with: pip install 'jaxrnn[flax]'", name="flax"
    )
