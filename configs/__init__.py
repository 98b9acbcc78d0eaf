"""Presets. Each is a plain `get_config` file, like a user's own."""
