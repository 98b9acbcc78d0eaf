"""Turns a corpus into examples, in stages that are cached."""
