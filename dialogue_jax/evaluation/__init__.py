"""Scores of a trained run, beside what they must be read against."""
