"""The default trace store: one DuckDB file."""
