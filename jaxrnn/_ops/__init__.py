"""The passes as JAX primitives, and how they differentiate, batch and lower."""
