"""Builds the viewer's addresses. Ids are any text, and each belongs to a project."""

from typing import Any
from urllib.parse import urlencode

from flask import request, url_for

from spanreel.webui.run_query import FILTER_NAMES

# A browser resolves these in a path however they are spelt, so such an id goes in the query.
_DOTS = (".", "..")


def run_url(project_id: str, run_id: str, span: str | None = None) -> str:
    if run_id in _DOTS:
        return url_for("run_page.by_query", id=run_id, project_id=project_id, span=span)
    return url_for("run_page.show", run_id=run_id, project_id=project_id, span=span)


def session_url(project_id: str, session_key: str) -> str:
    if session_key in _DOTS:
        return url_for("session_pages.by_query", key=session_key, project_id=project_id)
    return url_for("session_pages.show", session_key=session_key, project_id=project_id)


def compare_url(project_id: str, left: str, right: str, right_project_id: str | None = None) -> str:
    projects: dict[str, Any] = {"project_id": project_id}
    if right_project_id not in (None, project_id):
        projects = {"left_project_id": project_id, "right_project_id": right_project_id}
    return url_for("compare_page.show", left=left, right=right, **projects)


def _changed(path: str, pairs: list[tuple[str, str]], changes: dict[str, object]) -> str:
    kept = [(name, value) for name, value in pairs if value and name not in changes]
    query = urlencode([*kept, *((name, value) for name, value in changes.items() if value is not None)])
    return f"{path}?{query}" if query else path


def _own_path() -> str:
    return url_for(request.endpoint or "", **(request.view_args or {}))


def here(**changes: object) -> str:
    """This page with some parameters changed. None takes one away."""
    return _changed(_own_path(), list(request.args.items(multi=True)), changes)


def without(name: str, value: str) -> str:
    """This list from its start, with one value of one filter taken away."""
    pairs = [pair for pair in request.args.items(multi=True) if pair != (name, value)]
    return _changed(_own_path(), pairs, {"cursor": None})


def filtered(endpoint: str, /, **changes: object) -> str:
    """Another page, over the runs that this one's filters select."""
    pairs = [pair for pair in request.args.items(multi=True) if pair[0] in FILTER_NAMES]
    return _changed(url_for(endpoint), pairs, changes)
