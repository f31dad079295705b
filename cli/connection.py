"""How a command reaches the data: a server's HTTP API, or the same API in this process."""

import functools
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote
from wsgiref.types import WSGIApplication

import click
import httpx2

from spanreel.cli.data_folder import DataFolder, FolderInUse
from spanreel.cli.in_process import InProcess
from spanreel.model.errors import BadInput, ConfigError, NotFound, SpanreelError, TryAgain
lazy from spanreel.cli.wiring import Assembly
lazy from spanreel.collector.access import is_loopback
lazy from spanreel.collector.config import load_config

_TIMEOUT = httpx2.Timeout(10, read=3600, write=600)
_FOLDER_WAIT_SECONDS = 10


class ApiError(SpanreelError):
    """An error that the API answered with."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.http_status, self.code = status, code


class Api:
    """Paths are relative to `/api/v1`. Every request carries the command's project, if it has one."""

    def __init__(self, client: httpx2.Client, project_id: str | None) -> None:
        self._client, self.project_id = client, project_id

    @contextmanager
    def stream(
        self, method: str, path: str, params: dict[str, Any] | None = None, **options: Any
    ) -> Iterator[httpx2.Response]:
        given = {"project_id": self.project_id, **(params or {})}
        query = {name: value for name, value in given.items() if value is not None}
        try:
            with self._client.stream(method, path, params=query, **options) as response:
                if not response.is_success:
                    response.read()
                    raise _error_of(response)
                yield response
        except UnicodeEncodeError:
            raise BadInput("An argument is not valid UTF-8. Check the terminal's encoding.") from None
        except httpx2.TransportError as error:
            server = self._client.base_url.copy_with(path="", userinfo=b"")
            raise TryAgain(
                f"Can't reach Spanreel at {server}: {error}. Check --url, and that it runs."
            ) from None

    def request(
        self, method: str, path: str, params: dict[str, Any] | None = None, **options: Any
    ) -> httpx2.Response:
        with self.stream(method, path, params, **options) as response:
            response.read()
            return response

    def get(self, path: str, **params: Any) -> Any:
        return self.request("GET", path, params).json()

    def send(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        return self.request(method, path, params, json=body).json()

    def pages(self, path: str, **params: Any) -> Iterator[Any]:
        """The items of every page, fetched as they are needed."""
        while True:
            response = self.request("GET", path, params)
            yield from response.json()
            if "next" not in response.links:
                return
            params["cursor"] = httpx2.URL(response.links["next"]["url"]).params["cursor"]

    def steps(
        self, method: str, path: str, params: dict[str, Any] | None = None, **options: Any
    ) -> Iterator[Any]:
        """The progress lines of a long job."""
        with self.stream(method, path, params, **options) as response:
            rest = b""
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for step in map(json.loads, lines):
                    if "error" in step:
                        raise ApiError(response.status_code, **step["error"])
                    yield step


def segment(text: str) -> str:
    """An id as one segment of a path."""
    return "%2E" * len(text) if text in (".", "..") else quote(text, safe="", errors="replace")


def _error_of(response: httpx2.Response) -> ApiError:
    try:
        error = response.json()["error"]
        if error["code"] == "unauthenticated" and "Authorization" not in response.request.headers:
            error["message"] = "This server needs a key. Give --api-key, or set SPANREEL_API_KEY."
        return ApiError(response.status_code, **error)
    except ValueError, KeyError, TypeError:
        message = f"HTTP {response.status_code} came back, not from Spanreel's API. Check --url."
        return ApiError(response.status_code, "not_spanreel", message)


@dataclass(frozen=True)
class Target:
    """The options that every data command takes."""

    url: str | None = None
    api_key: str | None = None
    project: str | None = None
    data_dir: Path | None = None
    config_file: Path | None = None
    as_json: bool = False

    @contextmanager
    def connect(self, *, create: bool = False) -> Iterator[Api]:
        """With no server on the data folder, opens it for the block. Only `create` makes a new store."""
        with ExitStack() as stack:
            yield Api(stack.enter_context(self._client(stack, create)), self.project)

    def _client(self, stack: ExitStack, create: bool) -> httpx2.Client:
        if self.url:
            return self._remote(self.url)
        folder = DataFolder(self.data_dir)
        deadline = time.monotonic() + _FOLDER_WAIT_SECONDS
        while True:
            owner = folder.owner()
            if owner and owner.url:
                return self._remote(owner.url)
            try:
                app = stack.enter_context(self._opened(folder, create))
                return httpx2.Client(base_url="http://localhost/api/v1", transport=InProcess(app))
            except FolderInUse:
                # A server is starting, or another command is about to finish.
                if time.monotonic() > deadline:
                    raise

    def _remote(self, url: str) -> httpx2.Client:

        try:
            base = httpx2.URL((url if "://" in url else f"http://{url}").rstrip("/") + "/api/v1")
            key = (self.api_key or "").strip()
            headers = {b"Authorization": f"Bearer {key}".encode("ascii")} if key else {}
        except httpx2.InvalidURL, UnicodeError:
            raise BadInput("--url or --api-key holds characters that it can't. Check them.") from None
        # A proxy from the environment has no business with this machine's own traffic.
        transport = httpx2.HTTPTransport() if is_loopback(base.host) else None
        return httpx2.Client(base_url=base, headers=headers, timeout=_TIMEOUT, transport=transport)

    @contextmanager
    def _opened(self, folder: DataFolder, create: bool) -> Iterator[WSGIApplication]:

        remembered = folder.remembered_config()
        if not self.config_file and remembered and not remembered.exists():
            raise ConfigError(
                f"This data folder was last served with {remembered}, which is gone. Give --config."
            )
        assembly = Assembly(load_config(self.config_file or remembered), folder, keys=False)
        store = assembly.collector.store_exporter
        if not create and not (store and store.exists_in(folder.path)):
            raise NotFound(
                f"There is no Spanreel data in {folder.path}. "
                "Start `spanreel serve`, or name a folder with --data-dir or a server with --url."
            )
        with assembly.in_process() as app:
            yield app


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of a data command, and passes them on as its first argument, a `Target`."""

    @functools.wraps(command)
    def with_target(**options: Any) -> None:
        command(Target(**{name: options.pop(name) for name in Target.__dataclass_fields__}), **options)

    path = click.Path(path_type=Path)
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
        click.option("--project", envvar="SPANREEL_PROJECT", help="The project to work in."),
        click.option(
            "--config", "config_file", type=path, envvar="SPANREEL_CONFIG", help="Used when no server runs."
        ),
        click.option(
            "--data-dir", type=path, envvar="SPANREEL_DATA_DIR", help="Used when there is no --url."
        ),
        click.option("--api-key", envvar="SPANREEL_API_KEY", help="Needed when the server has keys."),
        click.option("--url", envvar="SPANREEL_URL", help="A server's web port."),
    ):
        option(with_target)
    return with_target
