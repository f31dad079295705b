"""Cuts a file of JSON into the texts of its values, holding little more than one of them at a time."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from spanreel.model.errors import BadInput, LimitExceeded

_READ_CHARACTERS = 2**20
_OPENING_BYTES = 256
_LONGEST_TOKEN = 16
"""This close to the end of the buffer, a number, a word or an escape may go on in what is not read yet."""

# Files that were joined with `cat` have byte order marks between their values.
_space = re.compile(rb"(?:[ \t\n]+|\xef\xbb\xbf)*").match
_value_end = re.compile(r"trailing characters \(byte (\d+)\)").search
_skip = msgspec.json.Decoder(msgspec.Raw).decode
_skip_leniently = json.JSONDecoder(parse_int=len, object_pairs_hook=len).raw_decode


class JsonStream:
    """Errors start with the line. Text is given out as UTF-8, whichever Unicode encoding the file has."""

    def __init__(self, head: bytes, file: io.BufferedReader, max_value_bytes: int) -> None:
        """`head` is the first four bytes of `file`, which are still to be read."""
        self._text = io.TextIOWrapper(file, json.detect_encoding(head), "surrogateescape")
        self._max_value_bytes = max_value_bytes
        self._buffer, self._at, self._ended = b"", 0, False
        self._line, self._counted = 1, 0
        self._guess_from = 0

    @property
    def line(self) -> int:
        """Of the next byte."""
        self._line += self._buffer.count(b"\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self, count: int = 1) -> bytes:
        """The next bytes after any white space. Empty at the end of the file."""
        while True:
            self._at = _space(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at + count <= len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + count]

    def value(self) -> bytes:
        """The text of the next value."""
        text = self.value_within(self._max_value_bytes)
        if text is None:
            raise too_large(self.line, self._max_value_bytes)
        return text

    def value_within(self, size: int) -> bytes | None:
        """None, with nothing consumed, if the next value is longer than `size`."""
        self.peek()
        while (length := self._length()) is None:
            if len(self._buffer) - self._at > size:
                return None
            if not self._read_more():
                last = self.line + self._buffer[self._at :].rstrip().count(b"\n")
                raise _cut_off(last)
        if length > size:
            return None
        self._at += length
        return self._buffer[self._at - length : self._at]

    def whole_lines[T](self, read: Callable[[bytes], T], size: int) -> Iterator[tuple[int, bytes, T]]:
        """A quick way through values that each fill a line, with their lines and what `read` made of them.

        It stops before the first line that is longer than `size`, or that `read` does not take as JSON.
        """
        if self._at and self._buffer[self._at - 1] != ord("\n"):
            return
        line = self.line
        while True:
            end = self._buffer.find(b"\n", self._at, self._at + size + 1)
            if end < 0:
                if len(self._buffer) - self._at > size or not self._read_more():
                    return
                continue
            text = self._buffer[self._at : end]
            try:
                result = read(text)
            except msgspec.DecodeError, UnicodeError, RecursionError:
                return
            self._at = self._counted = end + 1
            self._line = line = line + 1
            yield line - 1, text, result

    def several(self, size: int) -> bytes | None:
        """A quick way through an array of objects: the next items, with their commas, if it can find an end.

        It guesses that a later item starts as the next one does, and checks the guess.
        """
        opening = self.peek(_OPENING_BYTES).partition(b":")[0]
        if self._at < self._guess_from:
            return None
        while len(self._buffer) - self._at < size and self._read_more():
            pass
        end = max(self._buffer.rfind(opening, self._at, self._at + size), self._at)
        text = self._buffer[self._at : end].rstrip()
        if text.endswith(b","):
            with suppress(msgspec.DecodeError, RecursionError):
                _skip(b"[%s]" % text[:-1])
                self._at += len(text) - 1
                return text[:-1]
        self._guess_from = self._at + size
        return None

    def items(self) -> Iterator[None]:
        """Stops at each item of the next value, an array. The caller consumes the item."""
        return self._separated(b"[", b"]")

    def members(self) -> Iterator[str]:
        """Gives each key of the next value, an object. The caller consumes the key's value."""
        for _ in self._separated(b"{", b"}"):
            if self.peek() != b'"':
                raise self._unexpected("a name in double quotes")
            key: str = json.loads(self.value())
            self._expect(b":")
            yield key

    def _separated(self, opening: bytes, closing: bytes) -> Iterator[None]:
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() != closing:
                self._expect(b",")
                yield
        self._at += 1

    def _expect(self, mark: bytes) -> None:
        if self.peek() != mark:
            raise self._unexpected(repr(mark.decode()))
        self._at += 1

    def _unexpected(self, expected: str) -> BadInput:
        return _invalid(self.line, f"expecting {expected}") if self.peek() else _cut_off(self.line)

    def _length(self) -> int | None:
        """Of the next value, or None if the buffer may end within it."""
        try:
            length = self._strict_length()
        except RecursionError:
            raise LimitExceeded(f"Line {self.line}: a value is nested too deeply. Flatten it.") from None
        is_sure = length and (self._ended or self._at + length + _LONGEST_TOKEN < len(self._buffer))
        return length if is_sure else None

    def _strict_length(self) -> int | None:
        """msgspec skips a value ten times as fast as `json` does, but tells its end only in an error."""
        try:
            return len(_skip(memoryview(self._buffer)[self._at :]))
        except msgspec.DecodeError as error:
            if found := _value_end(str(error)):
                return int(found[1]) - 1
            if "truncated" in str(error) and not self._ended:
                return None
        return self._lenient_length()

    def _lenient_length(self) -> int | None:
        """`json` takes NaN and half a surrogate pair, as `parse_json` does, and explains errors better."""
        # In Latin-1, a character's index is its byte's.
        rest = self._buffer[self._at :].decode("latin-1")
        try:
            return _skip_leniently(rest)[1]
        except json.JSONDecodeError as error:
            near_the_end = error.pos >= len(rest) - (0 if self._ended else _LONGEST_TOKEN)
            if near_the_end or error.msg.startswith("Unterminated"):
                return None
            cause = error.msg.removesuffix(" at")
            raise _invalid(self.line + error.lineno - 1, cause[0].lower() + cause[1:]) from None

    def _read_more(self) -> bool:
        """At least doubles what is left, so that a long value is scanned only a few times."""
        if self._ended:
            return False
        line, left = self.line, self._buffer[self._at :]
        wanted = max(_READ_CHARACTERS, len(left))
        try:
            text = self._text.read(wanted)
            more = text.encode()
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeEncodeError) else ""
            line += left.count(b"\n") + before.count("\n")
            raise BadInput(f"Line {line}: the file is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
        self._guess_from -= self._at
        self._buffer, self._at, self._counted, self._ended = left + more, 0, 0, len(text) < wanted
        return True


def too_large(line: int, max_bytes: int) -> LimitExceeded:
    return LimitExceeded(
        f"Line {line}: one run or record is larger than {max_bytes:,} bytes. "
        "Split it, or raise limits.max_request_bytes."
    )


def _invalid(line: int, cause: str) -> BadInput:
    return BadInput(f"Line {line}: not valid JSON: {cause}. Correct it there.")


def _cut_off(line: int) -> BadInput:
    return BadInput(f"Line {line}: the file ends in the middle of a JSON value. Get the whole file.")
