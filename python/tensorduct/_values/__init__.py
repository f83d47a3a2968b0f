"""Datatypes, declarations, and the values that stand for tensors."""
