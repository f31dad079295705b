"""The built-in receivers."""
