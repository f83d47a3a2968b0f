"""Judges tensorduct against real Triton; see docs/conformance.md."""
