"""What is done with a request's exception, besides answering it."""

import logging
import traceback

from spanreel.collector import heap
from spanreel.model.errors import SpanreelError, TryAgain

_log = logging.getLogger(__name__)


def unexpected(error: Exception, purpose: str) -> SpanreelError:
    """What to tell the sender. A shortage may pass; a fault in the code would meet the retry as well."""
    # The message may quote content, so it is not logged.
    kind = type(error).__name__
    _log.error("%s failed with %s at:\n%s", purpose, kind, "".join(traceback.format_tb(error.__traceback__)))
    if isinstance(error, OSError | MemoryError):
        return TryAgain(f"The server could not store the request just now ({kind}). Try again.")
    return SpanreelError(f"The server failed with {kind}. Its log says where.")


def let_go(error: BaseException) -> None:
    """Frees the refused request now. An error and its frames form a cycle, and collections are rare here."""
    traceback.clear_frames(error.__traceback__)
    if isinstance(error, TryAgain):
        heap.trim()
