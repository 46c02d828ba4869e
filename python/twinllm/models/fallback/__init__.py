"""Runs a model's own transformers code, with its attention on our cache and kernels."""
