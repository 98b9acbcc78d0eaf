"""Scores for any system's replies. Nothing here imports JAX."""
