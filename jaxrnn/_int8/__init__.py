"""int8 inference: the same cells and the same forward pass, with integer matrix products."""
