# Keeps two copies beside the store: JSON lines that import again, and Parquet for analysis.
#   spanreel serve --config examples/archive/config.yml
# docs/exporters.md has every setting, the Parquet columns and a query for totals.

exporters:
  file:
    path: ${env:ARCHIVE:-~/spanreel-archive}/lines/traces.jsonl
    rotation:
      max_megabytes: 100
      max_backups: 20                # Older files are deleted. null keeps them all.
  parquet:
    path: ${env:ARCHIVE:-~/spanreel-archive}/parquet       # Or a URI, such as s3://bucket/traces.
    flush_interval: 5m

service:
  pipelines:
    traces:
      receivers: [otlp, trace_v1]
      processors: [redaction, tagging, cost]
      exporters: [duckdb, file, parquet]
