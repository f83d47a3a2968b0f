"""Serving a function as a model, and what Triton models share with that."""
