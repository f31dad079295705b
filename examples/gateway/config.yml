# Spanreel in front of another OTLP backend. Both get spans with secrets masked, and with prices and tags.
#   BACKEND_URL=https://backend.example:4318 BACKEND_KEY=... spanreel serve --config examples/gateway/config.yml
# docs/exporters.md has every setting.

exporters:
  otlp_http:
    endpoint: ${env:BACKEND_URL:-http://127.0.0.1:6006}    # By default, a Phoenix on this machine.
    headers:
      authorization: Bearer ${env:BACKEND_KEY:-none}
    sending_queue:
      max_megabytes: 1024            # Spans wait here while the backend is down.

service:
  pipelines:
    traces:
      receivers: [otlp, trace_v1]
      processors: [redaction, tagging, cost]
      exporters: [duckdb, otlp_http]
