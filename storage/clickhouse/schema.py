"""The ClickHouse tables, as migrations in order. Once one is released it never changes: append another.

One insert into `records` reaches `directory` and then `pending`, by materialized views. So whatever is listed
as pending can be read, and the server notes the work even if the collector that sent it is gone.
"""

from spanreel.storage.clickhouse.address import TableEngine

TABLES_WITH_CONTENT = ("records", "summaries", "directory", "origins")

_DURABLE = """fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
    min_bytes_for_wide_part = 134217728, min_bytes_for_full_part_storage = 134217728,
    auto_statistics_types = ''"""
"""Until a part is large it is one file, since an insert waits for each of its files to be synced."""
_SOON_GONE = """old_parts_lifetime = 0, cleanup_delay_period = 1, max_cleanup_delay_period = 1,
    cleanup_delay_period_random_add = 0"""
"""Erasure waits until replaced parts are removed. Removing them at once is safe, since merges are synced."""
_OWN_SETTINGS = {
    # Each merge compresses its rows again, so many parts go into one. Reads skip parts by time of arrival.
    "records": "index_granularity = 512, merge_selector_base = 32",
    # Every commit looks up all its runs, at a cost that grows with the number of granules.
    "directory": "index_granularity = 4096",
    "summaries": "index_granularity = 1024",
}


def migrations(db: str, on_cluster: str, engine: TableEngine) -> list[list[str]]:
    def table(name: str, columns: str, kind: str, layout: str, by: str = "") -> str:
        family = engine.name.replace("MergeTree", f"{kind}MergeTree")
        arguments = ", ".join(filter(None, (engine.params, by)))
        settings = (_DURABLE, _SOON_GONE if name in TABLES_WITH_CONTENT else "", _OWN_SETTINGS.get(name))
        return f"""CREATE TABLE IF NOT EXISTS {db}.{name} {on_cluster} ({columns})
            ENGINE = {family}({arguments}) {layout} SETTINGS {", ".join(filter(None, settings))}"""

    def feed(target: str, select: str) -> str:
        view = f"{db}.{target}_feed {on_cluster}"
        return f"CREATE MATERIALIZED VIEW IF NOT EXISTS {view} TO {db}.{target} AS {select}"

    first = [
        table("schema_version", "version UInt32", "Replacing", "ORDER BY version"),
        table(
            "records",
            """seq Int64 CODEC(Delta, ZSTD), received_ns Int64 CODEC(ZSTD), run_hash Int64 CODEC(ZSTD),
            project_id LowCardinality(String), run_id String CODEC(ZSTD), type UInt8, id String CODEC(ZSTD),
            parent_id Nullable(String) CODEC(ZSTD), name String CODEC(ZSTD), status LowCardinality(String),
            start_ns Int64 CODEC(Delta, ZSTD), end_ns Nullable(Int64) CODEC(ZSTD),
            kind Int64 CODEC(ZSTD), flags Int64 CODEC(ZSTD), outline String CODEC(ZSTD),
            origin Int64 CODEC(ZSTD), attributes String CODEC(ZSTD), detail Nullable(String) CODEC(ZSTD),
            origin_text String DEFAULT '' CODEC(ZSTD), revision Int64 DEFAULT 0 CODEC(ZSTD),
            claim Int64 DEFAULT 0 CODEC(ZSTD),
            version UInt128 MATERIALIZED bitShiftLeft(toUInt128(seq), 64) + toUInt64(revision) CODEC(ZSTD)""",
            "Replacing",
            """PARTITION BY intDiv(received_ns, 86400000000000)
            PRIMARY KEY run_hash ORDER BY (run_hash, project_id, run_id, type, id)""",
            by="version",
        ),
        table(
            "origins",
            "origin Int64, encoded String CODEC(ZSTD), used_ns Int64",
            "Replacing",
            "ORDER BY origin",
            by="used_ns",
        ),
        table(
            "directory",
            """run_hash Int64, project_id LowCardinality(String), run_id String CODEC(ZSTD),
            first_ns SimpleAggregateFunction(min, Int64), last_ns SimpleAggregateFunction(max, Int64),
            last_seq SimpleAggregateFunction(max, Int64),
            records SimpleAggregateFunction(sum, Int64), spans SimpleAggregateFunction(sum, Int64),
            starts SimpleAggregateFunction(groupUniqArrayArray, Array(Int64)),
            mark SimpleAggregateFunction(min, Int64),
            INDEX known run_hash TYPE bloom_filter(0.00001) GRANULARITY 1,
            INDEX recent last_ns TYPE minmax GRANULARITY 1""",
            "Aggregating",
            "PRIMARY KEY run_hash ORDER BY (run_hash, project_id, run_id)",
        ),
        table(
            "pending",
            "run_hash Int64, mark Int64, records Int64, since DateTime DEFAULT now(), due Int32",
            "Summing",
            "ORDER BY (run_hash, mark) TTL since + INTERVAL 10 MINUTE DELETE WHERE due < 0",
            by="due",
        ),
        table(
            "summaries",
            """first_seq Int64, last_seq Int64, run_hash Int64,
            project_id LowCardinality(String), id String, name String, status LowCardinality(String),
            failure_tag Nullable(String), task_id Nullable(String), task_fingerprint Nullable(String),
            agent_name Nullable(String), model Nullable(String), session_key Nullable(String),
            person_id Nullable(String), copy_of Nullable(String),
            start_ns Int64, end_ns Int64, last_heard_ns Int64, duration_ms Int64, span_count Int64,
            event_count Int64, tool_calls Int64, unmetered_calls Int64, total_tokens Int64,
            pinned Bool, generated_root Bool, labels Array(String),
            llm_calls Int64, input_tokens Int64, output_tokens Int64, cache_read_tokens Int64,
            cache_write_tokens Int64, reasoning_tokens Int64, cost_picos Float64, unpriced_calls Int64,
            calls Array(Tuple(
                twin Int64, duration_ns Int64, model Nullable(String), llm_calls Int64, input_tokens Int64,
                output_tokens Int64, cache_read_tokens Int64, cache_write_tokens Int64,
                reasoning_tokens Int64, cost_picos Float64, unpriced_calls Int64
            )),
            twins Array(Int64), models Array(String),
            tools Array(Tuple(name String, calls Int64, failures Int64)),
            search_names String CODEC(ZSTD), search_text String CODEC(ZSTD),
            user_text Nullable(String) CODEC(ZSTD), response_text Nullable(String) CODEC(ZSTD),
            summary String CODEC(ZSTD),
            covers Int64, live Bool,
            version UInt128 MATERIALIZED bitShiftLeft(toUInt128(last_seq), 64) + toUInt64(covers * 2 + live),
            INDEX by_run run_hash TYPE bloom_filter(0.001) GRANULARITY 1,
            INDEX by_session session_key TYPE bloom_filter(0.001) GRANULARITY 1,
            INDEX by_person person_id TYPE bloom_filter(0.001) GRANULARITY 1""",
            "Replacing",
            "PRIMARY KEY start_ns ORDER BY (start_ns, run_hash, project_id, id)",
            by="version",
        ),
        table("erased_runs", "key_hash Int64", "Replacing", "ORDER BY key_hash"),
        table("unpurged", "mark Int64", "", "ORDER BY mark"),
        table(
            "content_policies",
            "project_id String, store Bool, export Bool, read Bool, set_at DateTime64(9) DEFAULT now64(9)",
            "Replacing",
            "ORDER BY project_id",
            by="set_at",
        ),
        table("copied", "seq Int64, received_ns Int64", "Replacing", "ORDER BY (seq, received_ns)"),
        feed(
            "pending",
            f"SELECT run_hash, mark, records, 1 AS due FROM {db}.directory",
        ),
        feed(
            "directory",
            f"""SELECT run_hash, project_id, run_id, min(received_ns) AS first_ns,
                max(received_ns) AS last_ns, max(seq) AS last_seq, count() AS records,
                countIf(type = 0) AS spans, groupUniqArrayIf(claim, claim != 0) AS starts,
                toInt64(rand64()) AS mark
            FROM {db}.records GROUP BY run_hash, project_id, run_id""",
        ),
        feed(
            "origins",
            f"""SELECT origin, origin_text AS encoded, toUnixTimestamp64Nano(now64(9)) AS used_ns
            FROM {db}.records WHERE origin_text != ''""",
        ),
    ]
    return [first]
