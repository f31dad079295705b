"""The JSON API: one module, with one blueprint, per resource."""
