"""The two ends of a topic."""
