"""Opens each store engine, for the tests that every engine must pass.

ClickHouse runs in this process. With SPANREEL_TEST_CLICKHOUSE_URL the same tests run against that server too,
each in a database of its own, which is dropped afterwards.
"""

import atexit
import os
import shutil
import tempfile
import uuid
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from spanreel.storage.clickhouse.address import Address, parse_address
from spanreel.storage.clickhouse.database import Database
from spanreel.storage.clickhouse.store import ClickHouseStore
from spanreel.storage.duckdb.packs import prepare_packed
from spanreel.storage.duckdb.store import DuckDBStore

SERVER_URL = os.environ.get("SPANREEL_TEST_CLICKHOUSE_URL")


@cache
def in_process():
    """A process can have only one such engine. This connection keeps it running between tests."""
    folder = Path(tempfile.mkdtemp(prefix="spanreel-chdb-"))
    keeper = Database(Address(folder=folder, database="default"), [])
    keeper.open()
    atexit.register(shutil.rmtree, folder)
    atexit.register(keeper.close)
    return keeper.address


@contextmanager
def new_database(url=None):
    """The address of a database that does not exist yet."""
    engine = parse_address(url, Path()) if url else in_process()
    address = replace(engine, database=f"spanreel_test_{uuid.uuid4().hex}")
    try:
        yield address
    finally:
        with closing(Database(replace(address, database="default"), [])) as database:
            database.execute(f"DROP DATABASE IF EXISTS {address.database} SYNC")


class PackingStore(DuckDBStore):
    """Treats every batch as a large one."""

    prepare = staticmethod(partial(prepare_packed, smallest_bytes=0))


@contextmanager
def _duckdb(folder, kind=DuckDBStore):
    yield partial(kind, folder)


@contextmanager
def _clickhouse(folder, url=None):
    with new_database(url) as address:
        yield partial(ClickHouseStore, address)


ENGINES = {"duckdb": _duckdb, "duckdb-packed": partial(_duckdb, kind=PackingStore), "clickhouse": _clickhouse}
"""Each takes a folder, and yields a function of `Limits` that opens one and the same store."""
if SERVER_URL:
    ENGINES["clickhouse-server"] = partial(_clickhouse, url=SERVER_URL)
