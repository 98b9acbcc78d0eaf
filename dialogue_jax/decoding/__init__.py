"""Greedy, beam and sampled decoding, as one compiled loop."""
