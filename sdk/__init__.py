"""What users import into their agents."""

from spanreel.sdk._client import ReplayClient
from spanreel.sdk._otel import setup_opentelemetry
from spanreel.sdk._span import Span
from spanreel.sdk._trace import Trace, Turn

__all__ = ["ReplayClient", "Span", "Trace", "Turn", "setup_opentelemetry"]
