"""The control file's migrations, in order. Once one is released it never changes: append another."""

MIGRATIONS = (
    """
    CREATE TABLE content_policies (project_id VARCHAR, store BOOLEAN, export BOOLEAN, read BOOLEAN);
    CREATE TABLE person_aliases (project_id VARCHAR, alias VARCHAR, person_id VARCHAR);
    CREATE TABLE agents (id VARCHAR, document BLOB);
    CREATE TABLE drive_attempts (
        id VARCHAR, project_id VARCHAR, agent_id VARCHAR, replay_id VARCHAR, started_ns BIGINT,
        counted BOOLEAN, trace_id VARCHAR, document BLOB
    );
    CREATE TABLE replays (
        id VARCHAR, project_id VARCHAR, agent_id VARCHAR, started_ns BIGINT, counted BOOLEAN,
        idempotency_sha256 VARCHAR, status VARCHAR, session_key VARCHAR, person_id VARCHAR, document BLOB
    );
    CREATE TABLE replay_turns (replay_id VARCHAR, turn INTEGER, without_content BLOB, whole BLOB)
    """,
)
