"""One ClickHouse database: reached when it is first needed, migrated, and shared between threads."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from urllib3.exceptions import HTTPError

from spanreel.model.errors import ConfigError, TryAgain
from spanreel.storage.clickhouse.address import Address

_CONNECT_SECONDS = 3
_SILENCE_SECONDS = 300
"""The server reports progress during a long statement, so only one that hangs is silent for this long."""
_PROMPT_SECONDS = 7
"""For what a sender waits for. Senders give up after ten, so a server that hangs is reported before then."""
_MOST_IDLE = 16
_SETTINGS = {
    # The shared SQL is standard SQL, which ClickHouse reads only with these two.
    "prefer_column_name_to_alias": 1,
    "join_use_nulls": 1,
    # An answer means that the rows are stored, also when the same rows were stored and deleted before.
    "async_insert": 0,
    "insert_deduplicate": 0,
    "deduplicate_insert": "disable",
    "do_not_merge_across_partitions_select_final": 0,
    "optimize_on_insert": 0,
    "max_partitions_per_insert_block": 0,
    "mutations_sync": 2,
    "lightweight_deletes_sync": 2,
    "max_query_size": 1 << 26,
    "use_query_cache": 0,
    "output_format_arrow_string_as_string": 1,
    "session_timezone": "UTC",
    # Nearly every statement is new and short, so these cost more than they save.
    "use_query_condition_cache": 0,
    "compile_sort_description": 0,
    "compile_aggregate_expressions": 0,
}
SMALL = "SETTINGS max_threads = 1, local_filesystem_read_method = 'pread'"
"""Ends a query that reads so little that handing work between threads would cost more than the work."""
_MISCONFIGURED = {
    "AUTHENTICATION_FAILED": "Check the user and password in the url.",
    "REQUIRED_PASSWORD": "Put a password in the url.",
    "ACCESS_DENIED": "Grant the user all rights on its database.",
    "READONLY": "Use a user that may write.",
    "CLUSTER_DOESNT_EXIST": "Check cluster_name.",
    "NO_ZOOKEEPER": "A replicated table_engine or a cluster_name needs ClickHouse Keeper.",
    "NO_ELEMENTS_IN_CONFIG": "A replicated table_engine or a cluster_name needs Keeper, and macros.",
    "BAD_ARGUMENTS": "Check table_engine.",
    "SYNTAX_ERROR": "Check table_engine, and that the server is recent.",
    "UNKNOWN_SETTING": "Upgrade the server.",
}


class Misconfigured(TryAgain):
    """It stops a start. Later on senders are told to try again, so that nothing is lost till it is mended."""


class Database:
    def __init__(self, address: Address, migrations: Sequence[Sequence[str]], on_cluster: str = "") -> None:
        """`migrations` is append-only. Each statement does nothing if it has been run before."""
        self.address, self.on_cluster = address, on_cluster
        self.name = f"`{address.database}`"
        self._migrations = migrations
        self._lock = threading.Lock()
        self._idle: dict[bool, list[Client]] = {False: [], True: []}
        self._migrated = self._closed = False

    def close(self) -> None:
        with self._lock:
            self._closed, idle = True, [*self._idle[False], *self._idle[True]]
            self._idle = {False: [], True: []}
        for client in idle:
            client.close()

    @contextmanager
    def client(self, *, prompt: bool = False) -> Iterator[Client]:
        """A client for this thread alone. Whatever goes wrong with it becomes `TryAgain`."""
        try:
            client = self._borrow(prompt)
            try:
                if not self._migrated:
                    self._migrate(client)
                yield client
            finally:
                self._give_back(client, prompt)
        except (ClickHouseError, HTTPError, OSError, pa.ArrowInvalid) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> TryAgain:
        # Only the error's name: the server's text may quote the statement, and with it users' content.
        name = getattr(error, "name", None)
        if name in _MISCONFIGURED:
            return Misconfigured(f"ClickHouse at {self.address} answered {name}. {_MISCONFIGURED[name]}")
        if name:
            return TryAgain(f"ClickHouse at {self.address} can't do this now ({name}). Try again.")
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        reason = getattr(cause, "strerror", None) or type(cause).__name__
        return TryAgain(f"Can't reach ClickHouse at {self.address} ({reason}). Try again.")

    def _borrow(self, prompt: bool) -> Client:
        with self._lock:
            if self._closed:
                raise TryAgain("The store is closed. Try again when the server is back.")
            if self._idle[prompt]:
                return self._idle[prompt].pop()
        client = self._connect(_PROMPT_SECONDS if prompt else _SILENCE_SECONDS)
        for name in _SETTINGS.keys() & client.server_settings.keys():
            if client.server_settings[name].readonly:
                client.close()
                raise Misconfigured(f"The ClickHouse user may not change the setting {name}. Allow that.")
            client.set_client_setting(name, _SETTINGS[name])
        return client

    def _connect(self, silence_seconds: int) -> Client:
        address = self.address
        if address.folder:
            address.folder.mkdir(0o700, parents=True, exist_ok=True)
            try:
                return clickhouse_connect.get_client(interface="chdb", path=str(address.folder))
            except ClickHouseError:
                raise Misconfigured(
                    f"Can't open {address}. One process at a time can, and it can open only one such folder."
                ) from None
        return clickhouse_connect.get_client(
            interface=address.scheme,
            host=address.host,
            port=address.port,
            username=address.user,
            password=address.password,
            ca_cert=address.ca_file,
            connect_timeout=_CONNECT_SECONDS,
            send_receive_timeout=silence_seconds,
            query_retries=0,
            autogenerate_session_id=False,
            dedicated_pool=True,
            client_name="spanreel",
        )

    def _give_back(self, client: Client, prompt: bool) -> None:
        with self._lock:
            if not self._closed and len(self._idle[prompt]) < _MOST_IDLE:
                self._idle[prompt].append(client)
                return
        client.close()

    def _migrate(self, client: Client) -> None:
        """Needs no lock: whoever else is at it runs the same harmless statements in the same order."""
        versions = f"{self.name}.schema_version"
        # A user who was given a database may lack the right to create one.
        if not client.command(f"EXISTS DATABASE {self.name}"):
            client.command(f"CREATE DATABASE IF NOT EXISTS {self.name} {self.on_cluster}")
        exists = client.command(f"EXISTS TABLE {versions}")
        version = int(str(client.command(f"SELECT max(version) FROM {versions}"))) if exists else 0
        if version > len(self._migrations):
            raise Misconfigured(
                f"The database {self.address.database} has schema version {version}, and this Spanreel reads "
                f"up to {len(self._migrations)}. Upgrade Spanreel, or name another database."
            )
        for number, statements in enumerate(self._migrations[version:], version + 1):
            for statement in statements:
                client.command(statement)
            client.command(f"INSERT INTO {versions} SELECT {number}")
        self._migrated = True

    def open(self) -> None:
        """Raises `ConfigError` for what waiting would not mend, else `TryAgain`."""
        try:
            with self.client(prompt=True):
                pass
        except Misconfigured as error:
            raise ConfigError(str(error)) from None

    def rows(self, text: str, *, prompt: bool = False) -> list[tuple[Any, ...]]:
        with self.client(prompt=prompt) as client:
            answer = client.raw_query(text, fmt="ArrowStream")
            if not answer:
                return []
            table = pa.ipc.open_stream(answer).read_all()
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def execute(self, text: str) -> None:
        with self.client() as client:
            client.command(text)

    def insert(self, name: str, table: pa.Table, *, prompt: bool = False) -> None:
        if not table.num_rows:
            return
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression=None if self.address.folder else "lz4")
        with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
            stream.write_table(table)
        with self.client(prompt=prompt) as client:
            # The in-process engine's rows are not compressed, so a further copy of them would count.
            body: Any = memoryview(sink.getvalue()) if self.address.folder else sink.getvalue().to_pybytes()
            client.raw_insert(f"{self.name}.{name}", table.column_names, body, fmt="ArrowStream")

    def delete(self, name: str, condition: str) -> None:
        """The rows are hidden at once. Their bytes go with the next merge or rewrite of their part."""
        self.execute(f"DELETE FROM {self.name}.{name} {self.on_cluster} WHERE {condition}")
