"""Settings for all tests."""

import jax

# Nothing in jaxrnn may lean on implicit rank promotion, which some users switch off.
jax.config.update("jax_numpy_rank_promotion", "raise")
