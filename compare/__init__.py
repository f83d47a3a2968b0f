"""Measures tensorduct beside its peers. README.md gives the method."""
