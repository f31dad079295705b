# Spanreel's configuration, with every value at its default. No file is needed, and a section that you leave
# out keeps its default. Check a file with `spanreel config check FILE`; use it with `spanreel serve --config FILE`.
# ${env:NAME} and ${env:NAME:-default} are replaced from the environment, and $$ is a dollar sign.

receivers:
  otlp:
    protocols:                       # Naming only one turns the other off.
      grpc: {endpoint: "127.0.0.1:4317"}
      http: {endpoint: "127.0.0.1:4318"}
  trace_v1: {}                       # Native JSON, served on the web port.
  # llm_proxy: records model requests with no instrumentation. See docs/proxy.md.

processors:
  redaction:                         # See docs/redaction.md.
    email: false                     # Also mask e-mail addresses.
    phone: false                     # Also mask phone numbers.
    patterns: {}                     # Your own RE2 patterns by name, such as {ticket: 'TCK-\d{8}'}.
    allow: []                        # RE2 patterns for what must never be masked.
    keep_reasoning: false            # Models' hidden reasoning text is dropped. Its token count stays.
  tagging: {}                        # Failure tags. Your own rules: see docs/runs.md.
  cost: {}                           # pricing_file, by default $ALG_MODEL_PRICING. See docs/cost.md.
  # filter, attributes: drop noise; set, hash or delete keys. See docs/processors.md.

exporters:
  duckdb:
    memory_limit: 640MB              # DuckDB's cache and working memory.
  # clickhouse: see docs/scaling.md. otlp_grpc, otlp_http, file, parquet: see docs/exporters.md.

service:
  workers: null                      # Processes that share heavy ingest. By default one a core, up to 4.
  pipelines:                         # `traces` or `traces/NAME`. A component that none names is off.
    traces:
      receivers: [otlp, trace_v1]
      processors: [redaction, tagging, cost]
      exporters: [duckdb]

webui:
  endpoint: "127.0.0.1:8787"
  # public_url: https://traces.example.com    # Behind a reverse proxy. It needs a key.

auth:
  keys: []                           # From `spanreel keys new`. With none, only this machine is served.

# tls: {cert_file: cert.pem, key_file: key.pem}    # For every listener.

conventions:                         # Attributes of yours that name a session or a person.
  session_attributes: []
  person_attributes: []

replay:
  max_turns: 8
  deadline_seconds: 15               # For one message to an agent, polling included.
  replays_per_hour: 3                # Per project.
  drives_per_minute: 10              # Messages to agents, per project.
  max_reply_bytes: 1048576

retention:                           # Off unless one of the first two is set. Pinned runs are always kept.
  max_age_days: null
  max_size_mb: null
  check_every_seconds: 300

limits:                              # docs/limits.md says what happens past each.
  max_request_bytes: 67108864        # After decompression.
  max_nesting: 64
  max_spans_per_run: 200000
  max_inflight_bytes: 67108864
  request_timeout_seconds: 30
  sql_max_rows: 10000
  sql_timeout_seconds: 10
