"""Calling models, from threads and from event loops."""
