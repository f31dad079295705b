"""What every page shares: the template's vocabulary, the caller's rights and the project switcher."""

import time
from functools import cached_property
from typing import Any

from flask import Blueprint, Response, g, request, session
from flask.blueprints import BlueprintSetupState
from werkzeug.local import LocalProxy

from spanreel.collector.metrics import Refusal
from spanreel.model.access import KeyScope
from spanreel.model.errors import SpanreelError
from spanreel.model.printable import printable
from spanreel.model.text_diff import diff_words
from spanreel.service.disclosure import Disclosure
from spanreel.service.runs import Runs
from spanreel.webui import formatting, links, long_text, markup, wording
from spanreel.webui.exchange import project_argument
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("layout", __name__)

_SECTIONS = {
    "Runs": "run_list.show",
    "Sessions": "session_pages.index",
    "Replays": "replay_pages.index",
    "Agents": "agent_pages.index",
    "Overview": "overview.show",
}


class Viewer:
    """Who is looking. An error page or the sign-in page may have nobody."""

    def __init__(self) -> None:
        self.project = project_argument()
        self.now_ns = time.time_ns()

    @property
    def name(self) -> str | None:
        """The key's name, if the browser signed in with one."""
        return caller().name if "caller" in g and "key" in session else None

    def may(self, *scopes: KeyScope) -> bool:
        return "caller" in g and all(map(caller().has, scopes))

    def withheld(self, project_id: str) -> str | None:
        return self._disclosure.withheld(project_id)

    @cached_property
    def _disclosure(self) -> Disclosure:
        return Disclosure(backend(), caller())

    @cached_property
    def projects(self) -> list[str]:
        try:
            stored = Runs(backend(), caller()).projects()
        except SpanreelError:
            # The page that reports a missing or stalled store has a switcher too.
            stored = []
        named = [self.project] if self.project and caller().covers(self.project) else []
        return sorted({*stored, *named, *(caller().projects or ())})

    @cached_property
    def refusals(self) -> list[Refusal]:
        """One that names no project may concern any, so only a key for all projects sees it."""
        return [
            refusal
            for refusal in backend().meter.refusals()
            if (caller().covers(refusal.project_id) if refusal.project_id else caller().projects is None)
            and (self.project is None or refusal.project_id in (None, self.project))
        ]


@blueprint.get("/switcher")
@requires("agents:read")
def projects() -> Response:
    """Asked for when the menu opens, which spares every page a read of the store."""
    endpoint = _SECTIONS.get(request.args.get("section", ""), _SECTIONS["Runs"])
    return long_text.render("parts/projects.html", endpoint=endpoint)


def needs_store() -> Response | None:
    """Runs before each page that shows runs."""
    return None if backend().has_store else long_text.render("no_store.html")


def _finalize(value: Any) -> Any:
    return printable(value) if type(value) is str else value


def _viewer() -> Viewer:
    if "viewer" not in g:
        g.viewer = Viewer()
    found: Viewer = g.viewer
    return found


@blueprint.record_once
def _install(state: BlueprintSetupState) -> None:
    jinja = state.app.jinja_env
    jinja.finalize, jinja.trim_blocks, jinja.lstrip_blocks = _finalize, True, True
    filters = (
        *(formatting.count, formatting.plural, formatting.percent, formatting.duration, formatting.size),
        *(formatting.iso, markup.marked, markup.marked_with_blanks, markup.as_text),
    )
    functions = (
        *(links.run_url, links.session_url, links.compare_url, links.here, links.without, links.filtered),
        *(long_text.excerpt, long_text.whole_url, diff_words),
    )
    jinja.filters.update({function.__name__: function for function in filters})
    jinja.filters["money"] = lambda picos: formatting.money(picos, backend().currency)
    jinja.globals.update({function.__name__: function for function in functions})
    jinja.globals.update(viewer=LocalProxy(_viewer), wording=wording, sections=_SECTIONS)
