# ClickHouse's engine inside one Spanreel process, to try it with no server. It needs `pip install chdb-core`.
#   spanreel serve --config examples/clickhouse/in-process.yml

exporters:
  clickhouse:
    url: chdb:clickhouse                 # A folder, here inside the data folder.

service:
  pipelines:
    traces:
      receivers: [otlp, trace_v1]
      processors: [redaction, tagging, cost]
      exporters: [clickhouse]
