"""Reads the user's files as conversations."""
