"""Logs an exception that nobody expected, without its message, which may quote content."""

import logging
import traceback

from spanreel.model.errors import SpanreelError, TryAgain

_log = logging.getLogger(__name__)


def unexpected(error: Exception, purpose: str) -> SpanreelError:
    """What to tell the sender. A shortage may pass; a fault in the code would meet the retry as well."""
    kind = type(error).__name__
    _log.error("%s failed with %s at:\n%s", purpose, kind, "".join(traceback.format_tb(error.__traceback__)))
    if isinstance(error, OSError | MemoryError):
        return TryAgain(f"The server could not store the request just now ({kind}). Try again.")
    return SpanreelError(f"The server failed with {kind}. Its log says where.")
