"""Runs Triton's Python models unchanged. The daemon starts it; docs/models.md is its manual."""
