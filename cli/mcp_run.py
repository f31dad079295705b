"""One run as the HTTP API gives it: an outline at once, and each whole span when it is needed."""

from collections.abc import Iterator

from spanreel.cli.connection import Api, segment
from spanreel.cli.figures import Document
from spanreel.model.batch import GENERATED_ROOT_ID, Batch, Span
from spanreel.model.cause import Cause, find_cause
from spanreel.model.conventions.reader import FactReader
from spanreel.model.messages import Message, conversation, tool_io
from spanreel.model.run import FailureEvidence, Run
from spanreel.model.settings import ConventionSettings
from spanreel.model.tree import walk
from spanreel.proto.trace_v1 import decode_bundle


def run_path(run_id: str) -> str:
    return f"/runs/{segment(run_id)}"


class RemoteRun:
    def __init__(self, api: Api, run_id: str) -> None:
        self._api = api
        bundle = api.get(run_path(run_id), payloads=False)
        self.run: Document = bundle["run"]
        self.spans: dict[str, Document] = {span["id"]: span for span in bundle["spans"]}
        self.annotations: list[Document] = bundle["annotations"]
        self._outline = self._records([], bundle["events"])
        self._outline.spans = [_outlined(span) for span in bundle["spans"]]
        self._whole: dict[str, Batch] = {}

    def tree(self) -> list[tuple[Document, int]]:
        return [(self.spans[span.id], depth) for span, depth in walk(self._outline.spans)]

    def cause(self) -> Cause | None:
        evidence = self.run["failure_evidence"]
        run = Run(id="", project_id="", failure_evidence=evidence and FailureEvidence(**evidence))
        return find_cause(run, self._outline, self.whole)

    def whole(self, span_id: str) -> Batch:
        """The span with its loose events. The generated root is not stored, and gives nothing."""
        if span_id not in self._whole and span_id != GENERATED_ROOT_ID:
            path = f"{run_path(self.run['id'])}/spans/{segment(span_id)}"
            detail = self._api.get(path, project_id=self.run["project_id"])
            self._whole[span_id] = self._records([detail["span"]], detail["events"])
        return self._whole.get(span_id, Batch())

    def content(self, span_id: str) -> Iterator[tuple[str, str | None]]:
        """What a step was given and what it gave back, by label, whichever convention recorded it."""
        records = self.whole(span_id)
        for span in records.spans:
            if self.spans[span_id]["role"] == "tool":
                io = tool_io(span, records.events)
                yield from (("arguments", io.arguments), ("result", io.result))
            else:
                said = conversation(span, records.events)
                yield from (("newest input", _text(said.input[-1:])), ("output", _text(said.output)))

    def _records(self, spans: list[Document], events: list[Document]) -> Batch:
        bundle = {"run": {"id": self.run["id"]}, "spans": spans, "events": events}
        records = decode_bundle(bundle, project_id=self.run["project_id"], now_ns=0)
        FactReader(ConventionSettings()).read(records)
        return records


def _outlined(document: Document) -> Span:
    fields = (document[name] for name in ("id", "parent_span_id", "name", "start_ns", "end_ns", "status"))
    span = Span("", "", *fields)
    # The outline does not say which spans have events. Those of tools are where decisions are.
    span.facts.role, span.facts.event_count = document["role"], int(document["role"] == "tool")
    return span


def _text(messages: list[Message]) -> str:
    parts = [part for message in messages for part in message.parts if part.kind != "reasoning"]
    return "\n".join(
        f"{p.name}({p.text})" if p.kind == "tool_call" else p.text or f"[{p.kind}]" for p in parts
    )
