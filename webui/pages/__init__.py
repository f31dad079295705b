"""The viewer: one module, with one blueprint, per page."""
