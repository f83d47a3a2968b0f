"""Measures tensorduct beside its peers. docs/comparison.md gives the method."""
