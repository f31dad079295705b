"""Lets a request through only if its view says who may use it, and the caller is such a one."""

import hashlib
import hmac
import secrets
from collections.abc import Callable

from flask import Flask, Response, current_app, g, request, session

from spanreel.collector.http_body import headers_of
from spanreel.model.access import Caller, KeyScope
from spanreel.model.errors import Forbidden
from spanreel.service.backend import Backend

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
MAX_FORM_MIB = 1
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def requires[View: Callable[..., object]](*scopes: KeyScope) -> Callable[[View], View]:
    """Declares the scopes that a view needs. A view with no declaration is denied to everyone."""

    def declare(view: View) -> View:
        view.__dict__["scopes"] = scopes
        return view

    return declare


def public[View: Callable[..., object]](view: View) -> View:
    """Declares that a view needs no key."""
    view.__dict__["public"] = True
    return view


def backend() -> Backend:
    found: Backend = current_app.extensions["spanreel"]
    return found


def caller() -> Caller:
    found: Caller = g.caller
    return found


def csrf_token() -> str:
    """Forms send it as `csrf_token`, and scripts as the header `X-CSRF-Token`."""
    return str(session.setdefault("csrf_token", secrets.token_urlsafe(24)))


def is_api_request() -> bool:
    return request.path.startswith(("/api/", "/v1/", "/metrics", "/healthz", "/openapi.json"))


def install(app: Flask, backend: Backend, cookie_secret: bytes) -> None:
    public_url = backend.config.webui.public_url or ""
    app.config.update(
        SECRET_KEY=cookie_secret,
        # Browsers share cookies between the ports of a host, and two servers must not overwrite each other's.
        SESSION_COOKIE_NAME=f"spanreel_{hashlib.sha256(cookie_secret).hexdigest()[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=public_url.startswith("https:") if public_url else bool(backend.config.tls),
        MAX_CONTENT_LENGTH=MAX_FORM_MIB * 2**20,
    )
    app.jinja_env.globals["csrf_token"] = csrf_token
    app.before_request(_check)
    app.after_request(_secured)


def _check() -> None:
    access = backend().collector.access
    declared = vars(current_app.view_functions[request.endpoint]) if request.endpoint else {"scopes": ()}
    is_public = "public" in declared or request.endpoint == "static"
    headers = headers_of(request.environ)
    sent_key = access.has_keys and "authorization" in headers
    signed_in = None if sent_key else access.by_digest(session.get("key", ""))
    if signed_in:
        g.caller = signed_in
    elif not (is_public and access.has_keys):
        g.caller = access.caller(headers)
    from_browser = signed_in or not (is_api_request() or sent_key)
    if from_browser and request.endpoint and request.method not in _SAFE_METHODS:
        _check_csrf_token()
    if not is_public:
        if "scopes" not in declared:
            raise Forbidden("This route does not say who may use it, so nobody may.")
        for scope in declared["scopes"]:
            caller().require(scope)


def _check_csrf_token() -> None:
    sent = request.headers.get("X-CSRF-Token") or request.form.get("csrf_token", "")
    if not hmac.compare_digest(sent.encode(), csrf_token().encode()):
        raise Forbidden("This form is out of date, or came from another site. Reload the page and try again.")


def _secured(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
