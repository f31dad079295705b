# Records model requests with no instrumentation:
#
#   spanreel serve --config examples/proxy/config.yml
#   export OPENAI_BASE_URL=http://127.0.0.1:8788/openai/v1
#   export ANTHROPIC_BASE_URL=http://127.0.0.1:8788/anthropic

receivers:
  llm_proxy:
    endpoint: "${env:PROXY_ENDPOINT:-127.0.0.1:8788}"
    upstreams:
      openai: "${env:OPENAI_UPSTREAM:-https://api.openai.com}"
      anthropic: "${env:ANTHROPIC_UPSTREAM:-https://api.anthropic.com}"

service:
  pipelines:
    traces:
      receivers: [otlp, trace_v1, llm_proxy]
      processors: [redaction, tagging, cost]
      exporters: [duckdb]
