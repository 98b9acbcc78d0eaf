"""The `dialogue-jax` command."""
