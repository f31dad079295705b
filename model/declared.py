"""Merges what a sender declared about a run, and lays it over what was derived."""

from operator import attrgetter

from msgspec import structs

from spanreel.model.batch import Declaration
from spanreel.model.facts import PICOS_PER_MICRO
from spanreel.model.run import Call

TOKEN_FIELDS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)

_declared_usage = attrgetter(*TOKEN_FIELDS, "total_tokens", "total_cost_micros", "model")

_MERGED = tuple(
    name
    for name in Declaration.__struct_fields__
    if name not in ("project_id", "run_id", "id", "status", "attributes", "facts")
)


def merge_declarations(declarations: list[Declaration]) -> Declaration:
    """Later ones win field by field. The result has the facts of the one whose status won."""
    if len(declarations) == 1:
        return declarations[0]
    merged = structs.replace(declarations[0], attributes=dict(declarations[0].attributes))
    for later in declarations[1:]:
        for name in _MERGED:
            if value := getattr(later, name):
                setattr(merged, name, value)
        merged.attributes.update(later.attributes)
        if later.status and (later.status != "running" or not merged.status):
            merged.status, merged.facts = later.status, later.facts
        elif merged.status == "running" and later.end_ns and not later.status:
            merged.status = None
    return merged


def reconcile(calls: list[Call], declared: Declaration, declarations: list[Declaration]) -> None:
    """Changes `calls` so that they add up to the declared totals. One more call holds the difference."""
    if not any(_declared_usage(declared)) and not any(each.facts.usage for each in declarations):
        return
    derived = {name: sum(getattr(call, name) for call in calls) for name in (*TOKEN_FIELDS, "cost_picos")}
    totals = {name: getattr(declared, name) or derived[name] for name in TOKEN_FIELDS}
    cached = totals["cache_read_tokens"] + totals["cache_write_tokens"]
    if cached > totals["input_tokens"]:
        totals["input_tokens"] += cached
    spans_suffice = all(totals[name] == derived[name] for name in TOKEN_FIELDS) and not any(
        call.unpriced_calls for call in calls
    )
    cost = declared.total_cost_micros * PICOS_PER_MICRO or None
    if cost is None and not spans_suffice:
        cost = _price_of(totals["input_tokens"], totals["output_tokens"], declarations)
    totals["cost_picos"] = derived["cost_picos"] if cost is None else cost

    rest = Call(None, None, 0, declared.model, 0, 0, 0, 0, 0, 0, 0, 0)
    for name, total in totals.items():
        if total < derived[name]:
            # The spans claim more than the sender does, and no call can be negative.
            for call in calls:
                setattr(call, name, 0)
            derived[name] = 0
        setattr(rest, name, total - derived[name])
    for call in calls:
        call.model = call.model or declared.model
        if cost is not None:
            call.unpriced_calls = 0
    if cost is None and (rest.input_tokens or rest.output_tokens or (declared.total_tokens and not calls)):
        rest.unpriced_calls = 1
    if rest.unpriced_calls or any(getattr(rest, name) for name in totals):
        calls.append(rest)


def _price_of(input_tokens: int, output_tokens: int, declarations: list[Declaration]) -> int | None:
    """The price of the latest declaration that covers exactly these tokens."""
    for declaration in reversed(declarations):
        usage, cost = declaration.facts.usage, declaration.facts.cost_picos
        if usage and cost is not None and (usage.input, usage.output) == (input_tokens, output_tokens):
            return cost
    return None
