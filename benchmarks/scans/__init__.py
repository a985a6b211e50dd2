"""`jaxrnn.fuse` beside `lax.scan`, on steps written in plain JAX."""
