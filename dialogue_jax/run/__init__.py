"""A run folder: all that is needed to reply, and to go on training."""
