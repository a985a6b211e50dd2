"""Layers whose weights have been put in the kernels' order, for inference."""
