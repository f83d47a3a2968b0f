"""Starts a model's process. It imports only the standard library, so that the model's first lines come before NumPy.

The directory above this one is the only one of ours on `sys.path`, and comes last. It has no name that a model
might use for a module of its own.
"""
