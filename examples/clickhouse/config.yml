# One of several collectors that share a ClickHouse database. Give every one this file, the same
# environment and a data folder of its own. See docs/scaling.md.
#   spanreel serve --config examples/clickhouse/config.yml --host 0.0.0.0
# Any host but loopback needs a key: set SPANREEL_ADMIN_KEY, or list keys under `auth`.

processors:
  redaction:
    hash_key: ${env:SPANREEL_HASH_KEY}   # The same everywhere, so that one person gets one hashed id.

exporters:
  clickhouse:
    url: ${env:CLICKHOUSE_URL}           # https://USER:PASSWORD@HOST:8443/spanreel
    # For replicas:
    # cluster_name: main
    # table_engine: {name: ReplicatedMergeTree}

service:
  pipelines:
    traces:
      receivers: [otlp, trace_v1]
      processors: [redaction, tagging, cost]
      exporters: [clickhouse]
