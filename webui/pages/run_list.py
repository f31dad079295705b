"""The run list: search, filters, live arrival and CSV."""

import time
import zlib
from collections.abc import Iterator

from flask import Blueprint, Response, redirect, request, stream_with_context, url_for
from msgspec.structs import replace
from werkzeug.wrappers import Response as BaseResponse

from spanreel.model.errors import BadInput
from spanreel.model.query import Page, RunFilter
from spanreel.model.run import Run
from spanreel.service.runs import Runs
from spanreel.webui import run_query
from spanreel.webui.exchange import download
from spanreel.webui.guard import backend, caller, requires
from spanreel.webui.long_text import render
from spanreel.webui.pages.layout import needs_store
from spanreel.webui.run_csv import csv_chunks

blueprint = Blueprint("run_list", __name__)
blueprint.before_request(needs_store)


def _query() -> tuple[RunFilter, Page]:
    return run_query.run_filter(request.args, also=run_query.PAGE_NAMES), run_query.page(request.args)


def _version(runs: list[Run]) -> str:
    """Changes when the list would look different."""
    now_ns = time.time_ns()
    states = [(run.key, run.updated_ns, run.pinned, run.labels, run.status_at(now_ns)) for run in runs]
    return str(zlib.crc32(repr(states).encode()))


@blueprint.get("/")
@requires()
def home() -> BaseResponse:
    return redirect(url_for(".show"))


@blueprint.get("/replay")
@requires("agents:read")
def show() -> Response:
    try:
        where, page = _query()
        runs, position = Runs(backend(), caller()).find(where, replace(page, openings=True))
    except BadInput as error:
        return render("runs.html", error.http_status, problem=str(error))
    version = _version(runs)
    if request.headers.get("X-Seen-Version") == version:
        return Response(status=204)
    # Searching every span, or their attributes, is too much work to repeat every few seconds.
    costly = (where.deep and where.text) or where.attributes
    return render(
        "runs.html",
        runs=runs,
        page=page,
        cursor=position and run_query.cursor_of(position),
        version=version,
        live=page == Page(limit=page.limit) and not costly,
        unfiltered=replace(where, projects=None) == RunFilter() and page.after is None,
        has_keys=backend().collector.access.has_keys,
    )


@blueprint.get("/runs.csv")
@requires("agents:read")
def as_csv() -> Response:
    """Every matching run, not only a page of them."""
    where, page = _query()
    runs = Runs(backend(), caller())
    page = replace(page, limit=run_query.MAX_PAGE, after=None)
    first = runs.find(where, page)

    def pages() -> Iterator[list[Run]]:
        found, position = first
        yield found
        while position:
            found, position = runs.find(where, replace(page, after=position))
            yield found

    chunks = csv_chunks(pages(), backend().currency, time.time_ns())
    return download(stream_with_context(chunks), "text/csv", "runs.csv")
