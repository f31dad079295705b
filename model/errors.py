"""Every error that Spanreel raises on purpose. Listeners turn them into status codes."""


class SpanreelError(Exception):
    """An error whose message says what was wrong, where, and what to do. It never quotes content."""

    code = "internal"
    http_status = 500


class ConfigError(SpanreelError):
    """A setting, or a file that a setting names, stops the start."""

    code = "bad_config"


class BadInput(SpanreelError):
    """The request is wrong, and sending it again would not help."""

    code = "bad_input"
    http_status = 400


class UnsupportedMedia(BadInput):
    code = "unsupported_media_type"
    http_status = 415


class LimitExceeded(BadInput):
    code = "limit_exceeded"
    http_status = 413


class PartlyRefused(LimitExceeded):
    """Some spans of a batch were refused for good. All the others are stored."""

    def __init__(self, message: str, spans: int) -> None:
        super().__init__(message)
        self.spans = spans


class Unauthenticated(BadInput):
    code = "unauthenticated"
    http_status = 401


class Forbidden(BadInput):
    code = "forbidden"
    http_status = 403


class NotFound(BadInput):
    code = "not_found"
    http_status = 404


class Conflict(BadInput):
    code = "conflict"
    http_status = 409


class TryAgain(SpanreelError):
    """Nothing was promised, and the same request may succeed later."""

    code = "unavailable"
    http_status = 503
