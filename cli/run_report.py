"""Prints one run, or one of its spans, for a person to read."""

import json
from typing import Any

from spanreel.cli import figures
from spanreel.cli.figures import Document
from spanreel.cli.output import one_line, print_fields, print_lines, styled
from spanreel.webui.formatting import count, duration, plural

_TEXT_CHARACTERS = 2000


def shortened(text: str | None) -> str | None:
    if text is None or len(text) <= _TEXT_CHARACTERS:
        return text
    return f"{text[:_TEXT_CHARACTERS]}… ({count(len(text) - _TEXT_CHARACTERS)} more characters in --json)"


def print_run(bundle: Document, failed_span: Document | None, currency: str | None) -> None:
    """`failed_span` is the span that the run's evidence names, with its events."""
    run = bundle["run"]
    print_fields(
        [
            ("Run", run["id"] + (" (pinned)" if run["pinned"] else "")),
            ("Name", run["name"]),
            ("Project", run["project_id"]),
            ("Status", run["status"]),
            ("Failure", _failure(run)),
            ("Cause", failed_span and shortened(_cause(failed_span))),
            ("Started", figures.when(run["start_ns"], seconds=True)),
            ("Duration", duration(run["duration_ms"])),
            ("Agent", run["agent_name"]),
            ("Task", run["task_id"]),
            ("Model", run["model"]),
            ("Session", run["session_key"]),
            ("Person", run["person_id"]),
            ("Copy of", run["copy_of"]),
            ("Size", f"{plural(run['span_count'], 'span')}, {plural(run['event_count'], 'event')}"),
            *figures.usage_fields(run, currency),
            ("Content", "withheld" if run["content_withheld"] else None),
            ("User", shortened(run["user_text"])),
            ("Response", shortened(run["response_text"])),
            *(("Artifact", artifact["path"] or artifact["id"]) for artifact in bundle["artifacts"]),
            *(("Annotation", annotation_text(annotation)) for annotation in bundle["annotations"]),
        ]
    )


def annotation_text(annotation: Document) -> str:
    score = None if annotation["score"] is None else f"score {annotation['score']:g}"
    return ", ".join(filter(None, (annotation["label"], score, shortened(annotation["note"]))))


def _failure(run: Document) -> str | None:
    evidence = run["failure_evidence"]
    if not evidence:
        return run["failure_tag"] or None
    where = f", in {evidence['span_name']} (span {evidence['span_id']})" if evidence["span_id"] else ""
    return f"{run['failure_tag']}, by the rule {evidence['rule']}{where}"


def _cause(detail: Document) -> str:
    """What the span says about its own failure."""
    causes = []
    for event in detail["events"]:
        if event["name"] == "exception":
            found = event["attributes"]
            parts = (found.get(f"exception.{part}") or found.get(part) for part in ("type", "message"))
            causes.append(": ".join(map(str, filter(None, parts))))
    message = detail["span"].get("status_message", "")
    return "\n".join(causes if any(message in cause for cause in causes) else [message, *causes])


def print_span(detail: Document) -> None:
    span = detail["span"]
    print_fields(
        [
            ("Span", span["id"]),
            ("Name", span["name"]),
            ("Parent", span["parent_span_id"]),
            ("Status", span["status"]),
            ("Message", span.get("status_message")),
            ("Started", figures.when(span["start_ns"], seconds=True)),
            ("Duration", None if span["end_ns"] is None else duration(span["duration_ms"])),
            *(
                ("Link", f"span {link['span_id']} of run {link['trace_id']}")
                for link in span.get("links", ())
            ),
        ]
    )
    _print_section("Attributes", span["attributes"])
    for event in detail["events"]:
        body = {"body": event["body"]} if "body" in event else {}
        _print_section(f"Event {event['name']}", {"time": event["timestamp"], **event["attributes"], **body})
    _print_section("Resource", span.get("resource", {}).get("attributes", {}))


def _print_section(title: str, attributes: Document) -> None:
    if attributes:
        print_lines(["", styled(one_line(title), bold=True)])
        print_fields(((key, as_text(value)) for key, value in attributes.items()), indent="  ")


def as_text(value: Any) -> str:
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)
