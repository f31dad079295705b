# An agent, Spanreel, and a proxy that serves it over TLS. README.md has the steps.
name: spanreel

x-build: &build
  context: ../..
  dockerfile: examples/compose/Dockerfile

services:
  spanreel:
    build: *build
    restart: unless-stopped
    environment:
      SPANREEL_CONFIG: /etc/spanreel.yml
      SPANREEL_ADMIN_KEY: ${SPANREEL_ADMIN_KEY:?Make .env first. See README.md.}
      AGENT_KEY_SHA256: ${AGENT_KEY_SHA256:?Make .env first. See README.md.}
      PUBLIC_URL: https://${SITE:-localhost}:${HTTPS_PORT:-8443}
    volumes:
      - ./spanreel.yml:/etc/spanreel.yml:ro
      - data:/data

  proxy:
    image: caddy:2
    restart: unless-stopped
    depends_on:
      spanreel: {condition: service_healthy}
    environment:
      SITE: ${SITE:-localhost}
    ports:
      - ${BIND:-127.0.0.1}:${HTTPS_PORT:-8443}:443
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data

  # Stands in for yours. Inside this private network it needs no TLS.
  agent:
    build: *build
    command: [python, /agent.py]
    healthcheck: {disable: true}
    depends_on:
      spanreel: {condition: service_healthy}
    environment:
      OTEL_SERVICE_NAME: shop-agent
      OTEL_EXPORTER_OTLP_ENDPOINT: http://spanreel:4318
      OTEL_EXPORTER_OTLP_HEADERS: authorization=Bearer%20${AGENT_KEY:?Make .env first. See README.md.}
    volumes:
      - ./agent.py:/agent.py:ro

volumes:
  data:
  certificates:
