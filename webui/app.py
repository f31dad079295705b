"""The Flask application on the web port."""

import importlib
import pkgutil
from collections.abc import Iterable
from urllib.parse import quote, unquote, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask
from werkzeug.routing import BaseConverter

from spanreel.service.backend import Backend
from spanreel.webui import api, errors, guard, pages


class _Segment(BaseConverter):
    """One path segment, which may hold any text: ids are users' own, slashes and all."""

    def to_python(self, value: str) -> str:
        return unquote(value)

    def to_url(self, value: object) -> str:
        return quote(str(value), safe="")


def create_app(backend: Backend, cookie_secret: bytes) -> Flask:
    """Every module of `api` and `pages` that has a `blueprint` is served."""
    app = Flask(__name__)
    app.extensions["spanreel"] = backend
    app.url_map.converters["default"] = _Segment
    app.url_map.merge_slashes = False
    guard.install(app, backend, cookie_secret)
    errors.install(app)
    for package in (api, pages):
        for found in pkgutil.iter_modules(package.__path__):
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            if hasattr(module, "blueprint"):
                app.register_blueprint(module.blueprint)
    public = urlsplit(backend.config.webui.public_url or "")
    prefix = public.path.rstrip("/")
    receivers, views = backend.collector.web_routes(), app.wsgi_app

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Routing sees the path as it was sent, since a decoded one can't tell a slash from `%2F`.
        path = environ.get("REQUEST_URI", quote(environ["PATH_INFO"], encoding="latin-1")).partition("?")[0]
        if path.startswith(f"{prefix}/"):
            path = path.removeprefix(prefix)
        environ["SCRIPT_NAME"], environ["PATH_INFO"] = prefix, path
        if public.netloc:
            environ["wsgi.url_scheme"], environ["HTTP_HOST"] = public.scheme, public.netloc
        return receivers.get(path, views)(environ, start_response)

    app.wsgi_app = application  # type: ignore[method-assign]
    return app
