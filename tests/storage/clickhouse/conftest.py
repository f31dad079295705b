"""Fixtures for the ClickHouse engine. With SPANREEL_TEST_CLICKHOUSE_URL they use that server."""

from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from spanreel.storage.clickhouse.store import ClickHouseStore
from tests.storage.clickhouse.front import front
from tests.storage.engines import SERVER_URL, new_database


@pytest.fixture
def address():
    with new_database(SERVER_URL) as address:
        yield address


@pytest.fixture
def collector(address):
    """Opens one more store on the test's database. It summarises only when it is read."""
    with ExitStack() as stack:

        def opened():
            store = stack.enter_context(closing(ClickHouseStore(address)))
            store._summaries.close()
            return store

        yield opened


@pytest.fixture
def url(address):
    """The test's database over HTTP."""
    if SERVER_URL:
        yield urlsplit(SERVER_URL)._replace(path=f"/{address.database}").geturl()
    else:
        with front() as server:
            yield server.url(address.database)
