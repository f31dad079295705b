import msgspec

from spanreel.model.comparison import compare
from spanreel.model.summary import summarize
from spanreel.proto.trace_v1 import decode_trace
from spanreel.proto.trace_v1_compare import comparison_document
from tests.proto.processed import processed
from tests.proto.trace_v1_samples import sample, validate


def compared(*requests):
    left, right = (processed(decode_trace(request, project_id=None, now_ns=1)) for request in requests)
    document = msgspec.to_builtins(
        comparison_document(compare(summarize(left), left, summarize(right), right), 1)
    )
    validate(document, "comparison")
    return document


def test_the_sample_runs_get_the_origins_answer_and_more():
    blocked, theirs = sample("ingest-request.json"), sample("compare-response.json")
    ours = compared(
        blocked | {"trace_id": "run-good", "status": "ok", "spans": blocked["spans"][:2]}, blocked
    )
    assert theirs["delta"].items() <= ours["delta"].items()
    assert theirs["span_name_delta"] == ours["span_name_delta"]
    assert theirs["left"].keys() <= ours["left"].keys()
    for our, their in zip(ours["aligned_steps"], theirs["aligned_steps"], strict=True):
        assert their.items() <= our.items()
    divergence = ours["first_divergence"]
    assert (divergence["kind"], divergence["step"], divergence["left"]) == ("inserted", "tool.call#2", None)
    assert divergence["right"]["tool"] == "delete_file"


def test_a_change_comes_with_its_word_diff():
    def answering(result):
        return {"spans": [{"name": "tool.call", "attributes": {"result": result}}]}

    document = compared(answering("It is dry"), answering("It is wet"))
    assert [row["changed"] for row in document["alignment"]] == [[], ["result"]]
    [change] = document["first_divergence"]["changes"]
    assert [tuple(piece.values()) for piece in change["diff"]] == [
        ("same", "It is "),
        ("removed", "dry"),
        ("added", "wet"),
    ]
    assert compared({}, {})["first_divergence"] is None
