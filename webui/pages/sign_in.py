"""Signs a browser in with a key, on a server that has keys."""

import re

from flask import Blueprint, make_response, redirect, render_template, request, session, url_for
from werkzeug.wrappers import Response

from spanreel.collector.access import digest
from spanreel.webui.guard import backend, public

blueprint = Blueprint("sign_in", __name__)


def _destination() -> str:
    """Only ever a path of this server."""
    path = request.args.get("next", "")
    return request.script_root + (path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else "/")


@blueprint.get("/sign-in")
@public
def form() -> Response | str:
    if not backend().collector.access.has_keys:
        return redirect(_destination())
    return render_template("sign_in.html")


@blueprint.post("/sign-in")
@public
def sign_in() -> Response:
    key = digest(request.form.get("key", "").strip())
    if backend().collector.access.by_digest(key) is None:
        return make_response(
            render_template("sign_in.html", problem="That key is not one of this server's."), 401
        )
    session.clear()
    session["key"] = key
    return redirect(_destination(), 303)


@blueprint.post("/sign-out")
@public
def sign_out() -> Response:
    session.clear()
    return redirect(url_for("sign_in.form"), 303)
