"""The control file's migrations, in order. Once one is released it never changes: append another."""

MIGRATIONS = (
    """
    CREATE TABLE content_policies (project_id VARCHAR, store BOOLEAN, export BOOLEAN, read BOOLEAN);
    CREATE TABLE person_aliases (project_id VARCHAR, alias VARCHAR, person_id VARCHAR)
    """,
)
