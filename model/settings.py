"""The settings that several components share."""

from typing import Annotated

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(gt=0)]

MIB = 1024 * 1024


class Settings(Struct, forbid_unknown_fields=True, frozen=True):
    """The base of every typed config. An unknown key stops the start."""


class Limits(Settings, frozen=True):
    max_request_bytes: Positive = 64 * MIB
    """After decompression."""
    max_nesting: Annotated[int, Meta(gt=0, le=200)] = 64
    max_spans_per_run: Positive = 200_000
    max_inflight_bytes: Positive = 64 * MIB
    """Requests that are being decoded or wait for a commit. Past it, senders are told to try again."""
    request_timeout_seconds: Annotated[float, Meta(gt=0)] = 30
    """How long a client may stall while it sends a request."""
    sql_max_rows: Positive = 10_000
    sql_timeout_seconds: Annotated[float, Meta(gt=0)] = 10


class ConventionSettings(Settings, frozen=True):
    """Attributes that name a session or a person. They are tried before the built-in ones."""

    session_attributes: tuple[str, ...] = ()
    person_attributes: tuple[str, ...] = ()


class Tls(Settings, frozen=True):
    cert_file: str
    key_file: str
