"""The configuration file, in the OpenTelemetry Collector's shape."""

import logging
import os
import re
from pathlib import Path
from typing import Annotated, Any

import yaml
from msgspec import Meta, field

from spanreel.collector.access import Key, digest
from spanreel.collector.yaml_file import convert, read_yaml
from spanreel.model.errors import ConfigError
from spanreel.model.settings import ConventionSettings, Limits, Positive, Settings, Tls

log = logging.getLogger(__name__)

Seconds = Annotated[float, Meta(gt=0)]

_REFERENCE = re.compile(r"\$\$|\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")


class PipelineSettings(Settings, frozen=True):
    receivers: Annotated[tuple[str, ...], Meta(min_length=1)]
    exporters: Annotated[tuple[str, ...], Meta(min_length=1)]
    processors: tuple[str, ...] = ()


DEFAULT_PIPELINE = PipelineSettings(("otlp", "trace_v1"), ("duckdb",), ("redaction", "tagging", "cost"))


class ServiceSettings(Settings, frozen=True):
    pipelines: Annotated[dict[str, PipelineSettings], Meta(min_length=1)] = field(
        default_factory=lambda: {"traces": DEFAULT_PIPELINE}
    )
    workers: Annotated[int, Meta(ge=0, le=64)] | None = None
    """Processes that share heavy OTLP ingest. By default one for each core, up to four."""


class WebSettings(Settings, frozen=True):
    endpoint: str = "127.0.0.1:8787"
    public_url: Annotated[str, Meta(pattern=r"^https?://[^/?#\s]+[^?#\s]*$")] | None = None


class AuthSettings(Settings, frozen=True):
    keys: tuple[Key, ...] = ()


class ReplaySettings(Settings, frozen=True):
    max_turns: Positive = 8
    deadline_seconds: Seconds = 15
    replays_per_hour: Positive = 3
    drives_per_minute: Positive = 10
    max_reply_bytes: Positive = 2**20


class RetentionSettings(Settings, frozen=True):
    """Both are off by default. Pinned runs are always kept."""

    max_age_days: Annotated[float, Meta(gt=0)] | None = None
    max_size_mb: Annotated[float, Meta(gt=0)] | None = None
    check_every_seconds: Seconds = 300


class Config(Settings, frozen=True):
    """Components are kept as written here. The registry checks each against its own type."""

    receivers: dict[str, Any] = {}
    processors: dict[str, Any] = {}
    exporters: dict[str, Any] = {}
    service: ServiceSettings = field(default_factory=ServiceSettings)
    webui: WebSettings = WebSettings()
    auth: AuthSettings = AuthSettings()
    tls: Tls | None = None
    limits: Limits = Limits()
    conventions: ConventionSettings = ConventionSettings()
    replay: ReplaySettings = ReplaySettings()
    retention: RetentionSettings = RetentionSettings()

    def keys(self) -> tuple[Key, ...]:
        admin = os.environ.get("SPANREEL_ADMIN_KEY", "").strip()
        return self.auth.keys + ((Key("SPANREEL_ADMIN_KEY", digest(admin), ("admin",)),) if admin else ())


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    document = read_yaml(path)
    try:
        return convert(_substituted(document), Config)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _substituted(value: Any) -> Any:
    """Works on parsed values, so a variable can never change the file's structure around it."""
    if isinstance(value, dict):
        return {key: _substituted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_substituted(item) for item in value]
    if not isinstance(value, str):
        return value
    text = _REFERENCE.sub(_variable, value)
    # Numbers and booleans are converted later, by the setting's type, so that a password keeps its zeros.
    if _REFERENCE.fullmatch(value) and text[:1] + text[-1:] in ("[]", "{}"):
        try:
            return yaml.safe_load(text)
        except yaml.YAMLError:
            return text
    return text


def _variable(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    if name is None:
        return "$"
    if name not in os.environ and default is None:
        log.warning("The config names the environment variable %s, which is not set.", name)
    return os.environ.get(name, default or "")
