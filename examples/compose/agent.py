"""A scripted agent that records one run. OpenTelemetry's usual variables say where, and with which key."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("shop-agent")


def step(operation: str, subject: str, attributes: dict[str, str | int]):
    attributes = {"gen_ai.operation.name": operation, **attributes}
    return tracer.start_as_current_span(f"{operation} {subject}", attributes=attributes)


with step("invoke_agent", "shop", {"gen_ai.agent.name": "shop", "session.id": "example"}):
    with step("execute_tool", "find_order", {"gen_ai.tool.name": "find_order"}) as tool:
        tool.set_attribute("gen_ai.tool.call.result", "Order 1042 ships tomorrow.")
    with step("chat", "gpt-4o", {"gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o"}) as call:
        call.set_attributes({"gen_ai.usage.input_tokens": 120, "gen_ai.usage.output_tokens": 14})
provider.shutdown()
