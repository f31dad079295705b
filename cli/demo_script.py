"""What the demo's agent is asked, and what its scripted model and tools do about it."""

from dataclasses import dataclass
from typing import Any

SYSTEM_PROMPT = (
    "You are the support agent of a bicycle shop. Look facts up with the tools before you answer. "
    "Refunds above 200 EUR need a person's approval."
)


@dataclass(frozen=True)
class ToolStep:
    name: str
    arguments: dict[str, Any]
    result: Any = None
    error: Exception | None = None
    denied_by: str | None = None
    seconds: float = 0.15


@dataclass(frozen=True)
class Scene:
    """One turn. It fails if it has no answer: by `model_error`, or else by its last step."""

    task: str
    question: str
    steps: tuple[ToolStep, ...] = ()
    answer: str | None = None
    model_error: Exception | None = None


class RateLimitError(Exception):
    pass


class MaxTurnsExceeded(Exception):
    pass


_ORDER = ToolStep(
    "find_order", {"order_id": "B-204"}, {"item": "Touring pannier", "paid_eur": 89, "parcel": "PX41"}
)
_PARCEL = ToolStep("track_parcel", {"parcel": "PX41"}, {"state": "in transit", "due": "Friday"}, seconds=0.6)
_NO_CARRIER = ToolStep(
    "track_parcel", {"parcel": "PX41"}, error=ConnectionError("The carrier's API answered 502")
)
_POLICY = ToolStep(
    "search_help", {"query": "return window"}, {"title": "Returns", "days": 30, "label": "free"}
)
_NO_STOCK = ToolStep("check_stock", {"sku": "CH-11S"}, {"state": "syncing, ask again"})
_STOCK_QUESTION = "Do you have an 11-speed chain in stock?"
_REFUND_QUESTION = "The frame from order B-377 arrived scratched. Please refund it."
_FRAME = ToolStep("find_order", {"order_id": "B-377"}, {"item": "Gravel frame", "paid_eur": 640})

WHERE = Scene(
    "order-status",
    "Where is my order B-204?",
    (_ORDER, _PARCEL),
    "Your touring pannier is in transit and is due on Friday.",
)
RETURN = Scene(
    "return-policy",
    "Can I return it if it doesn't fit my rack?",
    (_POLICY,),
    "Yes. You can return it within 30 days, and the return label is free.",
)
THANKS = Scene("small-talk", "Danke schön, that's all!", (), "You're welcome. Enjoy the ride!")

CONVERSATION = (WHERE, RETURN, THANKS)

REGRESSED_RETURN = Scene(
    RETURN.task,
    RETURN.question,
    (_ORDER, ToolStep("search_help", {"query": "returns"}, {"title": "Returns (archived)", "days": 14})),
    "Yes. You can return it within 14 days, and you pay for the return label.",
)

GOOD = (
    WHERE,
    RETURN,
    Scene(WHERE.task, WHERE.question, (_ORDER, _NO_CARRIER, _PARCEL), WHERE.answer),
    Scene(
        "stock",
        _STOCK_QUESTION,
        (ToolStep("check_stock", {"sku": "CH-11S"}, {"state": "ready", "on_hand": 14}),),
        "Yes, 14 are in stock at 32 EUR each.",
    ),
    Scene(
        "refund",
        _REFUND_QUESTION,
        (_FRAME, ToolStep("request_approval", {"order_id": "B-377", "amount_eur": 640}, {"ticket": "T-88"})),
        "I have asked for approval of your 640 EUR refund. Your ticket is T-88.",
    ),
    Scene(
        "payment",
        "Please charge the repair to my card, 4242 4242 4242 4242.",
        (ToolStep("create_payment_link", {"amount_eur": 45}, {"sent": True}),),
        "I can't take card numbers here, so I have sent you a payment link.",
    ),
)

FAILING = (
    Scene(RETURN.task, RETURN.question, model_error=RateLimitError("Error code: 429 - rate limit reached")),
    Scene("stock", _STOCK_QUESTION, (_NO_STOCK,) * 6, model_error=MaxTurnsExceeded("Max turns (6) exceeded")),
    Scene(
        WHERE.task,
        WHERE.question,
        (
            _ORDER,
            ToolStep("track_parcel", {"parcel": "PX41"}, error=TimeoutError("No answer in 10 s"), seconds=10),
        ),
    ),
    Scene(WHERE.task, WHERE.question, (_ORDER, _NO_CARRIER)),
    Scene(
        "refund",
        _REFUND_QUESTION,
        (
            _FRAME,
            ToolStep("issue_refund", {"order_id": "B-377", "amount_eur": 640}, denied_by="refund-limit"),
        ),
    ),
)


def scene_for(question: str, *, regressed: bool) -> Scene:
    known = (REGRESSED_RETURN,) * regressed + CONVERSATION + GOOD
    other = Scene("small-talk", question, (), "I only know the questions of the demo's session.")
    return next((scene for scene in known if scene.question == question), other)
