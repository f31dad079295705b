"""Finds what the user said in a run, and the final response, among the prompts and replies of its spans."""

import re

from spanreel.model.batch import Span
from spanreel.model.calls import Reports
from spanreel.model.conventions.reasoning import answer_parts
from spanreel.model.facts import Facts, Prompt, Reply
from spanreel.model.run import Run
from spanreel.model.tree import Nearest, ancestors, end_of, has_failed

_ONE_WORD = 32


def find_words(
    run: Run,
    declared: list[Facts],
    roots: list[Span],
    model_spans: list[Span],
    calls: list[Reports],
    by_id: dict[str, Span],
) -> None:
    """Fills a run's texts and `wording`. Its status, session and person must be known."""
    first = _first_prompted(model_spans, by_id)
    root = roots[0] if roots else None
    run.wording.bare = bool(model_spans) and (root is None or root.facts.role == "llm")
    source = _find_user_text(run, root, first, by_id)
    for facts in declared:
        if facts.prompt and facts.prompt.text is not None:
            run.user_text, source = facts.prompt.text, None
            run.wording.user_span_id, run.wording.user_flaw = None, facts.prompt.flaw

    cut_at = first.facts.prompt.cut_at if first and first.facts.prompt else 0
    if cut_at and len(run.user_text or "") == cut_at:
        run.wording.user_flaw = "truncated"

    last, rivals = _last_replying(model_spans, calls)
    if source and first and last and _moves_on(first.facts, last.facts):
        # Below the span that took the user's message, later ones are the framework's own.
        run.wording.several_turns = all(span is not source for span in ancestors(last, by_id))
    if run.failed:
        return
    for facts in reversed(declared):
        if facts.reply and facts.reply.parts:
            _set_response(run, facts.reply, None)
            return
    _find_response(run, roots, last, rivals, by_id)
    if cut_at and len(run.response_text or "") == cut_at:
        run.wording.response_flaw = "truncated"


def _first_prompted(model_spans: list[Span], by_id: dict[str, Span]) -> Span | None:
    """The first model call that records its input. What a tool asks a model is not the user's."""
    in_tool = None
    for span in model_spans:
        if span.facts.prompt:
            parent = by_id.get(span.parent_id or "")
            if parent is None or (parent.parent_id is None and parent.facts.role != "tool"):
                return span
            in_tool = in_tool or Nearest(by_id, lambda span: span.facts.role == "tool")
            if in_tool.above(span) is None:
                return span
    return None


def _find_user_text(run: Run, root: Span | None, first: Span | None, by_id: dict[str, Span]) -> Span | None:
    sent = first.facts.prompt if first else None
    if first is not None:
        line = [first, *ancestors(first, by_id)]
        if root is not None and line[-1] is not root and root.facts.role != "llm":
            line.append(root)
        line.reverse()
    else:
        agents = [span for span in by_id.values() if span.facts.role == "agent" and span.facts.prompt]
        line = [root] if root else []
        line += sorted(agents, key=lambda span: (span.start_ns, -end_of(span), span.id))[:1]

    wording, source = run.wording, None
    for span in line:
        prompt = span.facts.prompt
        if prompt is None or (span.facts.role == "llm" and span is not first):
            continue
        text = prompt.text
        if span is not first and not _was_sent(text, sent):
            # A prompt may be rewritten on its way to the model, so a root or an agent is still believed.
            believed = (span is root or span.facts.role == "agent") and not _is_history(text, sent)
            text = _the_argument(prompt.arguments, sent, run) or (text if believed else None)
            if text is None and not believed:
                continue
        flaw = prompt.flaw if text is prompt.text else None
        wording.user_flaw = flaw or wording.user_flaw
        # An outer message without words is still the user's message, and no inner one stands in for it.
        if text is not None or flaw in ("no_text", "elided"):
            run.user_text, wording.user_span_id, wording.user_flaw, source = text, span.id, flaw, span
            break

    outer = source.facts.prompt if source else None
    # A model call that is shown no history, such as a guard's, says less than an agent span that has it.
    witness = outer if outer and (sent is None or (outer.earlier and not sent.earlier)) else sent
    if witness is not None:
        run.history, wording.earlier, wording.continues = witness.history, witness.earlier, witness.continues
    return source


def _was_sent(text: str | None, sent: Prompt | None) -> bool:
    return bool(text and sent and sent.text and text in sent.text)


def _is_history(text: str | None, sent: Prompt | None) -> bool:
    return sent is not None and text in sent.history


def _the_argument(arguments: list[str], sent: Prompt | None, run: Run) -> str | None:
    ids = (run.session_key, run.person_id, *run.other_person_ids)
    message = sent.text or "" if sent else ""
    found = {text for text in arguments if text not in ids and contains(message, text)}
    return found.pop() if len(found) == 1 else None


def contains(message: str, words: str) -> bool:
    """Whether a message has these words in it. "no" is not in "nothing", nor "en" in "When"."""
    if words not in message:
        return False
    if len(words) > _ONE_WORD or not (words.isascii() and words.isalnum()):
        return True
    return re.search(f"(?<![A-Za-z0-9]){words}(?![A-Za-z0-9])", message) is not None


def _moves_on(first: Facts, last: Facts) -> bool:
    """Whether the last model call was shown more user messages than the first."""
    shown = last.user_messages or (last.prompt.user_messages if last.prompt else 0)
    return first.prompt is not None and shown > first.prompt.earlier + 1


def _last_replying(model_spans: list[Span], calls: list[Reports]) -> tuple[Span | None, bool]:
    """The span with the reply of the last model call to finish, and whether another ties with it."""
    replying = [span for span in model_spans if span.facts.reply]
    if not replying:
        return None, False
    last, rivals = _last_of(replying)
    end = end_of(last)
    for reports in calls:
        # A later call whose reply was not recorded has the last word. An embedding has none to record.
        later = reports[0].start_ns >= last.start_ns and reports[0] is not last and end_of(reports[0]) > end
        if later and not any(span is last or _is_embedding(span) for span in reports):
            return None, False
    return last, rivals


def _last_of(replying: list[Span]) -> tuple[Span, bool]:
    """The last to finish, and whether another with a different reply finished at the same instant."""
    if len(replying) == 1:
        return replying[0], False
    last = max(replying, key=lambda span: (end_of(span), span.id))
    return last, any(
        end_of(span) == end_of(last) and span.facts.reply != last.facts.reply for span in replying
    )


def _is_embedding(span: Span) -> bool:
    usage = span.facts.usage
    return not usage.output if usage else "embed" in span.name.lower()


def _find_response(
    run: Run, roots: list[Span], last: Span | None, rivals: bool, by_id: dict[str, Span]
) -> None:
    outer = [span for span in roots if span.facts.role != "llm"]
    answering = [span for span in outer if _answers(span)]
    if not answering and last is not None and _answers(last):
        answering = [last]
    elif not answering:
        # An agent may answer through a tool, and then only its own span has the words.
        inside = ancestors(last, by_id) if last else by_id.values()
        answering, rivals = [span for span in inside if span.facts.role == "agent" and _answers(span)], False
    else:
        rivals = False
    if not answering:
        reply = last.facts.reply if last else None
        run.wording.awaits_tools = bool(reply and reply.calls_tools)
        flaws = [span.facts.reply.flaw for span in (last, *outer) if span and span.facts.reply]
        run.wording.response_flaw = next(filter(None, flaws), None)
        run.wording.response_uncaptured = reply is None and run.llm_calls > 0
        return
    span, tied = _last_of(answering)
    if span.facts.reply is not None:
        _set_response(run, span.facts.reply, span.id)
    run.wording.rival_responses |= rivals or tied


def _answers(span: Span) -> bool:
    reply = span.facts.reply
    return reply is not None and bool(reply.parts) and not reply.calls_tools and not has_failed(span)


def _set_response(run: Run, reply: Reply, span_id: str | None) -> None:
    parts = answer_parts(reply.parts) or reply.parts
    run.response_text = "".join(parts)
    run.response_parts = parts if len(parts) > 1 else []
    wording = run.wording
    wording.response_span_id, wording.response_flaw, wording.rival_responses = (
        span_id,
        reply.flaw,
        reply.rivals,
    )
