"""Opens each store engine on a folder, for the tests that every engine must pass."""

from spanreel.storage.duckdb.store import DuckDBStore

ENGINES = {"duckdb": DuckDBStore}
"""Each takes a folder and `Limits`. Opening the same folder again gives the same data."""
