"""Writes the answers of `spanreel mcp serve`."""

from collections import Counter

from spanreel.cli import figures
from spanreel.cli.figures import Document
from spanreel.cli.mcp_answer import Answer, as_json, quoted, word
from spanreel.cli.mcp_run import RemoteRun
from spanreel.model.facts import UNFAILED_SPAN_STATUSES
from spanreel.model.run import NOT_FAILED

_PREVIEWS = 60
"""Each is a request of its own."""
_ROW_CHARACTERS = 110
_DEEPEST_INDENT = 12
_STEPS_BEFORE = 5
_MEANINGS = {
    "loop": "The agent repeated itself, or ran into its framework's step limit.",
    "timeout": "A step timed out.",
    "rate_limit": "A provider or a guard limited the rate of requests.",
    "policy_block": "A policy refused a step.",
    "test_failure": "A test, or a command that runs tests, failed.",
    "context_overflow": "The input was too long for the model.",
    "tool_error": "The run ended on a tool call that failed.",
    "error": "The run ended on an error that no more specific rule describes.",
}
_STATES = {
    "ok": "The run ended well.",
    "running": "The run has not ended yet.",
    "incomplete": "The run went silent before it ended: its process died, or its last spans were never sent.",
}


def found_runs(runs: list[Document], currency: str | None, cursor: str | None, budget: int) -> Answer:
    answer = Answer(budget)
    for run in runs:
        answer.add(_summary(run, currency))
        if run["user_text"]:
            answer.add(f"  user: {quoted(run['user_text'], 160)}")
    if cursor:
        answer.hint(f"There are more. Repeat the call with cursor={as_json(cursor)}.")
    answer.hint("Next: get_run or explain_failure." if runs else "No run matches. Try fewer filters.")
    return answer


def run_outline(remote: RemoteRun, currency: str | None, offset: int, budget: int) -> Answer:
    answer, run, tree = Answer(budget), remote.run, remote.tree()
    answer.add(_summary(run, currency))
    if not offset:
        _describe(answer, run, currency)
        answer.field("user", run["user_text"], 0.15)
        answer.field("response", run["response_text"], 0.15)
        for annotation in remote.annotations[-3:]:
            answer.field("annotation", {key: annotation[key] for key in ("label", "score", "note")}, 0.05)
    answer.add(f"spans ({len(tree):,}):")
    rows = tree[offset:]
    steps = sum(span["role"] in ("llm", "tool") for span, _ in rows)
    # The tree comes first. What its steps said is shown as far as the rest of the budget allows.
    spare = (answer.room - len(rows) * _ROW_CHARACTERS) // (steps * 2) - 80 if 0 < steps <= _PREVIEWS else 0
    shown = 0
    for span, depth in rows:
        indent = "  " * min(depth, _DEEPEST_INDENT)
        lines = [indent + _step(span)]
        if spare >= 40 and span["role"] in ("llm", "tool"):
            said = [(label, text) for label, text in remote.content(span["id"]) if label != "newest input"]
            lines += [
                f"{indent}    {label}: {quoted(text, min(spare, 2000))}" for label, text in said if text
            ]
        if not (answer.add("\n".join(lines)) or answer.add(lines[0])):
            break
        shown += 1
    if left := len(rows) - shown:
        answer.hint(f"{left:,} more spans. Repeat the call with offset={offset + shown}, or raise max_chars.")
    answer.hint("get_span gives any span in full.")
    if run["failure_tag"] or run["status"] not in NOT_FAILED:
        answer.hint("explain_failure shows where this run went wrong.")
    return answer


def span_page(detail: Document, offset: int, budget: int) -> Answer:
    answer, text = Answer(budget), as_json(detail, indent=1)
    end = min(offset + answer.room - 1, len(text))
    answer.add(text[offset:end])
    answer.hint(f"Characters {min(offset, end):,} to {end:,} of {len(text):,} of the span's JSON.")
    if end < len(text):
        answer.hint(f"For the rest, repeat the call with offset={end}.")
    return answer


def failure(remote: RemoteRun, good: Document | None, currency: str | None, budget: int) -> Answer:
    answer, run = Answer(budget), remote.run
    answer.add(_summary(run, currency))
    answer.hint(_STATES.get(run["status"], "The run failed."))
    if meaning := _MEANINGS.get(run["failure_tag"]):
        answer.hint(meaning)
    if evidence := run["failure_evidence"]:
        answer.add(f"tagged by the rule {word(evidence['rule'])}")
    steps = sorted((s for s in remote.spans.values() if s["role"] in ("llm", "tool")), key=_start)
    cause = remote.cause()
    if cause:
        step = remote.spans[cause.step.id]
        recovered = run["status"] == "ok"
        answer.add(f"{'went on after' if recovered else 'failing step'}: {_step(step)}")
        _add_errors(answer, remote, step["id"], cause.message)
        _add_content(answer, remote, step["id"], 0.2)
        if cause.decision:
            answer.field("last policy decision", cause.decision.attributes, 0.15)
        if cause.tool_call:
            answer.add(f"tool call before it: {_step(remote.spans[cause.tool_call.id])}")
            _add_content(answer, remote, cause.tool_call.id, 0.15)
        if step["role"] in ("llm", "tool"):
            steps = [each for each in steps if _start(each) <= _start(step) and each is not step]
    elif run["status"] == "ok" and not run["failure_tag"]:
        answer.hint("No step failed. If the result is wrong, read it with get_run, or use compare_runs.")
        return answer
    answer.field("user", run["user_text"], 0.2)
    if steps and answer.add("steps leading up to it:"):
        for each in steps[-_STEPS_BEFORE:]:
            answer.add(f"  {_step(each)}")
    failed = Counter(_title(s) for s in remote.spans.values() if s["status"] not in UNFAILED_SPAN_STATUSES)
    if failed.total() > 1:
        answer.add("all failed spans: " + ", ".join(f"{name} x{n}" for name, n in failed.most_common(8)))
    if good and answer.add(f"known-good run of the same task: {word(good['id'])}"):
        answer.hint("compare_runs with only run_id shows where it parts from the known-good run.")
    answer.hint("get_span gives any span in full.")
    return answer


def comparison(document: Document, currency: str | None, budget: int) -> Answer:
    answer = Answer(budget)
    answer.add(f"baseline: {_summary(document['left'], currency)}")
    answer.add(f"run: {_summary(document['right'], currency)}")
    deltas = [f"{name} {change:+,}" for name, change in document["delta"].items() if change]
    answer.add(f"run minus baseline: {', '.join(deltas) or 'no difference in totals'}")
    for notice in document["notices"]:
        answer.field("notice", notice["message"], 0.3)
    divergence = document["first_divergence"]
    if not divergence:
        answer.hint("The two runs took the same steps.")
        return answer
    answer.add(f"first divergence: {_difference(divergence)}")
    for change in divergence["changes"]:
        baseline, run = _from_difference(change["left"] or "", change["right"] or "")
        answer.field(f"  {change['field']} in baseline", baseline, 0.15)
        answer.field(f"  {change['field']} in run", run, 0.18)
    if not divergence["changes"]:
        step = divergence["right"] or divergence["left"]
        for name in ("arguments", "result", "input", "output"):
            answer.field(f"  {name}", step.get(name), 0.15)
    rows = [row for row in document["alignment"] if row["kind"] != "same"]
    answer.add(f"{len(rows):,} of {len(document['alignment']):,} steps differ:")
    for shown, row in enumerate(rows):
        if not answer.add(f"  {_difference(row)}"):
            answer.hint(f"{len(rows) - shown:,} more differences are left out. Raise max_chars for them.")
            break
    answer.hint("get_span gives any span in full.")
    return answer


def _from_difference(left: str, right: str) -> tuple[str, str]:
    """Long texts that begin alike are shown from shortly before they part."""
    same = next((at for at, (a, b) in enumerate(zip(left, right, strict=False)) if a != b), None)
    start = (min(len(left), len(right)) if same is None else same) - 80
    return (f"…{left[start:]}", f"…{right[start:]}") if start > 80 else (left, right)


def _difference(row: Document) -> str:
    tool = f" tool={word(row['tool_name'])}" if row["tool_name"] else ""
    changed = f" ({', '.join(row['changed'])})" if row["changed"] else ""
    sides = (("baseline_span", row["left_span_id"]), ("run_span", row["right_span_id"]))
    ids = " ".join(f"{name}={word(span_id)}" for name, span_id in sides if span_id)
    return f"{row['kind']}{changed} {word(row['step'])}{tool} {ids}"


def _summary(run: Document, currency: str | None) -> str:
    fields = [f"run_id={word(run['id'])}", f"status={word(run['status'])}"]
    fields += [
        f"{key}={word(run[key])}" for key in ("failure_tag", "project_id", "name", "task_id") if run[key]
    ]
    fields += [f"start={run['start_at']}", f"{run['duration_ms']:,}ms", f"{run['total_tokens']:,} tokens"]
    return " ".join([*fields, figures.cost(run, currency), *["pinned"] * run["pinned"]]) + (
        " (content withheld)" if run["content_withheld"] else ""
    )


def _describe(answer: Answer, run: Document, currency: str | None) -> None:
    named = ("agent_name", "model", "session_key", "person_id")
    if line := " ".join(f"{key}={word(run[key])}" for key in named if run[key]):
        answer.add(line)
    answer.add("; ".join(f"{label.lower()}: {text}" for label, text in figures.usage_fields(run, currency)))
    if (evidence := run["failure_evidence"]) and evidence["span_id"]:
        answer.add(f"tagged by the rule {word(evidence['rule'])} at span_id={word(evidence['span_id'])}")


def _add_errors(answer: Answer, remote: RemoteRun, span_id: str, message: str) -> None:
    answer.field("  message", message, 0.2)
    records = remote.whole(span_id)
    events = [*(event for span in records.spans for event in span.events), *(e.event for e in records.events)]
    exceptions = [event.attributes for event in events if event.name == "exception"]
    for attributes in (*(span.attributes for span in records.spans), *exceptions[-1:]):
        for key in ("error.type", "http.response.status_code", "exit_code", "exception.type", "type"):
            answer.field(f"  {key}", attributes.get(key), 0.05)
        if attributes.get("exception.message", message) != message:
            answer.field("  exception.message", attributes["exception.message"], 0.1)
        answer.field("  stack trace", attributes.get("exception.stacktrace"), 0.25)


def _add_content(answer: Answer, remote: RemoteRun, span_id: str, share: float) -> None:
    for label, text in remote.content(span_id):
        answer.field(f"  {label}", text, share)


def _start(span: Document) -> int:
    return int(span["start_ns"])


def _title(span: Document) -> str:
    subject = span.get("tool_name") or span.get("model")
    return word(span["name"]) + (f" {word(subject)}" if subject and subject not in span["name"] else "")


def _step(span: Document) -> str:
    status = "running" if span["end_ns"] is None and span["status"] == "ok" else word(span["status"])
    usage = span.get("usage")
    tokens = f" tokens={usage['input_tokens']}/{usage['output_tokens']}" if usage else ""
    return f"{_title(span)} [{status}] {span['duration_ms']:,}ms{tokens} span_id={word(span['id'])}"
