"""Transformations of functions, with JAX's signatures."""
