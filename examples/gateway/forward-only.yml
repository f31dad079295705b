# A Spanreel that stores nothing: it masks secrets beside the agents, and forwards to a central one over gRPC.
#   CENTRAL=traces.example.com:4317 CENTRAL_KEY=... spanreel serve --config examples/gateway/forward-only.yml

exporters:
  otlp_grpc:
    endpoint: ${env:CENTRAL:-localhost:14317}              # Over TLS, unless it starts with http://.
    headers:
      authorization: Bearer ${env:CENTRAL_KEY:-none}       # A key with the scope traces:write.

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [redaction]
      exporters: [otlp_grpc]
