"""The built-in replay drivers."""
