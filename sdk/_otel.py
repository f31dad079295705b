"""Points opentelemetry-sdk at a Spanreel server."""

from weakref import WeakKeyDictionary

lazy from opentelemetry import trace
lazy from opentelemetry.sdk.resources import Resource
lazy from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from spanreel.model.errors import ConfigError
from spanreel.sdk._transport import DEFAULT_RETRIES, DEFAULT_TIMEOUT, Transport

# OpenTelemetry's defaults drop spans past a queue of 2,048 and attributes past 128, which one long
# conversation exceeds when each message is a few attributes.
_QUEUED_SPANS = 65_536
_ITEMS_PER_SPAN = 10_000

_joined: WeakKeyDictionary[TracerProvider, set[tuple[str, str | None]]] = WeakKeyDictionary()


def setup_opentelemetry(
    base_url: str | None = None,
    *,
    api_key: str | None = None,
    project_id: str | None = None,
    service_name: str | None = None,
    provider: TracerProvider | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> TracerProvider:
    """Has OpenTelemetry export its spans, redacted, to Spanreel, and returns the provider that does.

    It joins `provider` or the global one, whose other exporters stay. Only if there is none does it make one,
    named `service_name`. Calling it again for the same server and project adds nothing.
    """
    try:
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        from spanreel.sdk._otel_exporter import RedactingExporter
    except ImportError as error:
        raise ConfigError(
            "OpenTelemetry is not installed. Install spanreel-sdk with its `otel` extra."
        ) from error
    transport = Transport(base_url, api_key, timeout, DEFAULT_RETRIES)
    provider = provider or _global_provider(service_name)
    destinations = _joined.setdefault(provider, set())
    if (transport.base_url, project_id) not in destinations:
        destinations.add((transport.base_url, project_id))
        exporter = RedactingExporter(transport, project_id)
        provider.add_span_processor(BatchSpanProcessor(exporter, _QUEUED_SPANS, schedule_delay_millis=1000))
    return provider


def _global_provider(service_name: str | None) -> TracerProvider:

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        resource = Resource.create({"service.name": service_name} if service_name else {})
        limits = SpanLimits(max_span_attributes=_ITEMS_PER_SPAN, max_events=_ITEMS_PER_SPAN)
        trace.set_tracer_provider(TracerProvider(resource=resource, span_limits=limits))
    provider = trace.get_tracer_provider()
    # Logfire and others set a wrapper of their own, which takes processors too.
    if not hasattr(provider, "add_span_processor"):
        raise ConfigError(
            f"The global tracer provider, a {type(provider).__name__}, takes no exporters. "
            "Pass an opentelemetry.sdk.trace.TracerProvider as `provider`."
        )
    return provider  # type: ignore[return-value]
