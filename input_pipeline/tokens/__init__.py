"""Conversations as arrays of tokens, and the examples that a model learns from."""
