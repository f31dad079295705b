"""Totals over runs, users' SQL, and deriving everything again."""

from typing import Any

from flask import Blueprint, Response, request
from msgspec import Struct
from msgspec.structs import asdict

from spanreel.model.query import Grouping, Totals
from spanreel.service import analysis
from spanreel.service.runs import Runs
from spanreel.webui import run_query
from spanreel.webui.exchange import json_response, progress_response, project_argument, typed_body
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("stats", __name__, url_prefix="/api/v1")


class SqlRequest(Struct, forbid_unknown_fields=True):
    query: str


def _totals_document(totals: Totals) -> dict[str, Any]:
    document = asdict(totals)
    del document["group"], document["cost_picos"], document["duration_ms_percentiles"]
    tokens = totals.input_tokens + totals.output_tokens
    return document | {"total_tokens": tokens, "total_cost_micros": totals.total_cost_micros}


@blueprint.get("/stats")
@requires("agents:read")
def stats() -> Response:
    where = run_query.run_filter(request.args, also=("group_by", "limit"))
    by = run_query.argument(request.args, "group_by", run_query.dimension)
    groupings = [Grouping()]
    if by:
        groupings.append(
            Grouping((by,), limit=run_query.argument(request.args, "limit", run_query.whole_number))
        )
    [overall], *grouped = Runs(backend(), caller()).totals(where, groupings)
    document = _totals_document(overall) | {"currency": backend().currency}
    if by:
        groups = [{"key": totals.group[0], **_totals_document(totals)} for totals in grouped[0]]
        document |= {"group_by": by, "groups": groups}
    return json_response(document)


@blueprint.post("/sql")
@requires("admin")
def sql() -> Response:
    return json_response(
        analysis.run_sql(backend(), caller(), typed_body(SqlRequest).query, project_argument())
    )


@blueprint.post("/reprocess")
@requires("admin")
def reprocess() -> Response:
    steps = analysis.reprocess(backend(), caller())
    return progress_response({"done": done, "total": total} for done, total in steps)
