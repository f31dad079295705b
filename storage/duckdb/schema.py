"""The trace file's migrations, in order. Once one is released it never changes: append another."""

MIGRATIONS = (
    """
    CREATE TABLE records (
        seq BIGINT, received_ns BIGINT, run_hash BIGINT, project_id VARCHAR, run_id VARCHAR, type UTINYINT,
        id VARCHAR, parent_id VARCHAR, name VARCHAR, status VARCHAR, start_ns BIGINT, end_ns BIGINT,
        kind BIGINT, flags BIGINT,
        outline VARCHAR USING COMPRESSION zstd,
        origin BIGINT,
        attributes VARCHAR USING COMPRESSION zstd,
        detail VARCHAR USING COMPRESSION zstd,
        slot BIGINT, pack BLOB USING COMPRESSION uncompressed
    );
    CREATE TABLE origins (origin BIGINT, encoded VARCHAR);
    CREATE TABLE runs (
        first_seq BIGINT, last_seq BIGINT, run_hash BIGINT,
        project_id VARCHAR, id VARCHAR, name VARCHAR, status VARCHAR, failure_tag VARCHAR, task_id VARCHAR,
        task_fingerprint VARCHAR, agent_name VARCHAR, model VARCHAR, session_key VARCHAR, person_id VARCHAR,
        copy_of VARCHAR,
        start_ns BIGINT, end_ns BIGINT, last_heard_ns BIGINT, duration_ms BIGINT, span_count BIGINT,
        event_count BIGINT, tool_calls BIGINT, unmetered_calls BIGINT, total_tokens BIGINT,
        pinned BOOLEAN, generated_root BOOLEAN, labels VARCHAR[],
        llm_calls BIGINT, input_tokens BIGINT, output_tokens BIGINT, cache_read_tokens BIGINT,
        cache_write_tokens BIGINT, reasoning_tokens BIGINT, cost_picos DOUBLE, unpriced_calls BIGINT,
        calls STRUCT(
            twin BIGINT, duration_ns BIGINT, model VARCHAR, llm_calls BIGINT, input_tokens BIGINT,
            output_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT,
            reasoning_tokens BIGINT, cost_picos DOUBLE, unpriced_calls BIGINT
        )[],
        twins BIGINT[], models VARCHAR[], tools STRUCT(name VARCHAR, calls BIGINT, failures BIGINT)[],
        search_names VARCHAR, search_text VARCHAR,
        -- To reach one compressed row of these, DuckDB would decode 2,048.
        user_text VARCHAR USING COMPRESSION uncompressed,
        response_text VARCHAR USING COMPRESSION uncompressed,
        summary VARCHAR USING COMPRESSION uncompressed
    );
    CREATE TABLE stale_runs (project_id VARCHAR, id VARCHAR, first_seq BIGINT);
    CREATE TABLE erased_runs (key_hash BIGINT, purged BOOLEAN)
    """,
    "CREATE TABLE large_rows (seen BOOLEAN)",
)
