# Spanreel behind the proxy of compose.yaml, which sets these variables.

webui:
  public_url: ${env:PUBLIC_URL:-https://localhost:8443}

auth:
  keys:
    - name: agent
      # No key has the default digest.
      sha256: ${env:AGENT_KEY_SHA256:-ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff}
      scopes: [traces:write]
