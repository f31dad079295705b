"""Bounds the work of redaction, which costs a thousand times more at a sensitive name than between two."""

SHARED_STEPS = 100_000
STEPS_A_TEXT, BYTES_A_STEP = 16, 24


class Exhausted(Exception):
    """The text is too thick with possible secrets to look at each."""


class Effort:
    """Each text has steps for its length, and then draws on what the texts of its batch share."""

    def __init__(self) -> None:
        self._shared, self._own = SHARED_STEPS, 0

    def begin(self, text: bytes) -> None:
        self._own = STEPS_A_TEXT + len(text) // BYTES_A_STEP

    def keep_pace(self, steps: int, position: int) -> None:
        """Ends a flood as soon as it shows, and not when the steps for all its length are spent."""
        if steps > STEPS_A_TEXT + position // BYTES_A_STEP + SHARED_STEPS:
            raise Exhausted

    def spend(self) -> None:
        if self._own:
            self._own -= 1
        elif self._shared:
            self._shared -= 1
        else:
            raise Exhausted
