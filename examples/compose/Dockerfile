# Build from the repository's root: docker build -f examples/compose/Dockerfile -t spanreel .
FROM python:3.15-slim AS build
COPY . /source
RUN python -m venv /opt/spanreel && /opt/spanreel/bin/pip install --no-cache-dir /source

FROM python:3.15-slim
COPY --from=build /opt/spanreel /opt/spanreel
RUN useradd --uid 10001 --create-home spanreel && install -d -o spanreel -m 0700 /data
USER 10001
ENV PATH=/opt/spanreel/bin:$PATH SPANREEL_DATA_DIR=/data PYTHONUNBUFFERED=1
VOLUME /data
EXPOSE 8787 4317 4318
HEALTHCHECK --interval=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8787/healthz', timeout=3)"]
# Listening beyond loopback needs a key: set SPANREEL_ADMIN_KEY, or mount a config and set SPANREEL_CONFIG.
CMD ["spanreel", "serve", "--host", "0.0.0.0"]
