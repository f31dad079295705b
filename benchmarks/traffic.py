"""Seeded agent traffic, as OTLP requests.

A run is an agent span over four model calls and three tool calls. Every model call repeats the history, one
run in fifty holds a secret, one in twenty fails, and runs straddle requests.
"""

import json
import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, islice
from pydoc_data.topics import topics
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from benchmarks.dialects import DIALECTS, Step

MODELS = [("openai", "gpt-5-mini"), ("openai", "gpt-4o"), ("anthropic", "claude-sonnet-4-5")]
TOOLS = ["search_orders", "read_file", "run_query", "send_email", "get_weather", "list_tickets"]
SPANS_PER_RUN = 8
MS = 10**6


@dataclass(frozen=True)
class Shape:
    span_bytes: int = 2000
    """The mean size of a span on the wire. Below about 500, spans carry no content."""
    request_spans: int = 512
    dialect: str = "genai"
    non_ascii: bool = False
    seed: int = 1


@cache
def _vocabulary(non_ascii: bool) -> tuple[list[str], list[int]]:
    """English words at their natural frequencies, from the reference manual that comes with Python."""
    counts = Counter(re.findall(r"[A-Za-z]+[.,]?", " ".join(topics.values())))
    words = list(counts)
    if non_ascii:
        letters = str.maketrans("aeioustn", "äе語оü🙂тñ")
        words = [word.translate(letters)[: len(word) // 2 + 1] for word in words]
    return words, list(accumulate(counts.values()))


class _Agent:
    def __init__(self, shape: Shape) -> None:
        self.random = random.Random(shape.seed)
        self.words, self.weights = _vocabulary(shape.non_ascii)
        self.scale = max(shape.span_bytes - 640, 0) / 1090
        self.dialect = DIALECTS[shape.dialect]
        self.prompts = [self.text(700) for _ in range(12)]

    def text(self, size: int) -> str:
        count = int(size * self.scale * self.random.uniform(0.5, 1.5) / 6)
        return " ".join(self.random.choices(self.words, cum_weights=self.weights, k=count))

    def steps(self, number: int) -> list[Step]:
        pick = self.random
        provider, model = pick.choice(MODELS)
        question = self.text(220)
        if question and pick.random() < 0.02:
            question += " my key is sk-" + "proj-" + pick.randbytes(24).hex()
        history: list[dict[str, Any]] = [
            {"role": "system", "text": pick.choice(self.prompts)},
            {"role": "user", "text": question},
        ]
        steps = []
        for turn in range(4):
            tool, call_id = pick.choice(TOOLS), f"call_{pick.randbytes(8).hex()}"
            arguments = {"query": self.text(50), "limit": pick.randrange(50)}
            reply: dict[str, Any] = {"role": "assistant", "tool": tool, "id": call_id, "arguments": arguments}
            if turn == 3:
                reply = {"role": "assistant", "text": self.text(380)}
            usage = (900 + 400 * turn + pick.randrange(200), pick.randrange(30, 300), 768 if turn else 0)
            response_id = f"resp_0000000{pick.randbytes(12).hex()}"
            steps.append(Step("llm", model, list(history), reply, provider, response_id, usage))
            if turn < 3:
                result = json.dumps({"rows": pick.randrange(99), "text": self.text(330)}, ensure_ascii=False)
                answer = {"role": "tool", "id": call_id, "text": result}
                steps.append(Step("tool", tool, [reply], answer))
                history += [reply, answer]
        session = number // 4
        root = Step("agent", f"agent-{number % 12}", history[1:2], steps[-1].output)
        root.session, root.person = f"session-0000000{session}", f"user-{session % 5000}"
        return [*steps, root]

    def spans(self, number: int, start_ns: int) -> Iterator[Span]:
        pick = self.random
        trace_id, root_id, clock = pick.randbytes(16), pick.randbytes(8), start_ns
        failed = pick.random() < 0.05
        for index, step in enumerate(self.steps(number)):
            name, attributes = self.dialect(step)
            span = Span(trace_id=trace_id, name=name, kind=1, flags=0x100)
            if step.role == "agent":
                span.span_id, span.start_time_unix_nano = root_id, start_ns
            else:
                span.span_id, span.parent_span_id = pick.randbytes(8), root_id
                span.start_time_unix_nano = clock
                clock += pick.randrange(20 * MS, 1500 * MS)
            span.end_time_unix_nano = clock
            if failed and index >= SPANS_PER_RUN - 2:
                span.status.CopyFrom(Status(code=Status.STATUS_CODE_ERROR, message="Error code: 429"))
                attributes["error.type"] = "RateLimitError"
            for key, value in attributes.items():
                if isinstance(value, int):
                    span.attributes.add(key=key).value.int_value = value
                elif self.scale or len(value) < 40:
                    span.attributes.add(key=key).value.string_value = value
            yield span


def requests(shape: Shape, spans: int, run_gap_ns: int = 20 * MS) -> Iterator[ExportTraceServiceRequest]:
    """`spans` spans, in runs that start `run_gap_ns` apart and end about now."""
    agent = _Agent(shape)
    runs = spans // SPANS_PER_RUN + 1
    first_ns = time.time_ns() - runs * run_gap_ns
    stream = islice((s for n in range(runs) for s in agent.spans(n, first_ns + n * run_gap_ns)), spans)
    # A short first request puts every later boundary inside a run.
    size = max(shape.request_spans - 3, 1)
    while chunk := list(islice(stream, size)):
        request = ExportTraceServiceRequest()
        resource = request.resource_spans.add()
        for key, value in {"service.name": "support", "telemetry.sdk.language": "python"}.items():
            resource.resource.attributes.add(key=key).value.string_value = value
        scope = resource.scope_spans.add(spans=chunk)
        scope.scope.name = "support.agent"
        yield request
        size = shape.request_spans
