"""Chooses which passages of a document a model reads."""
