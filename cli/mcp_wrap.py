"""Runs an MCP server, and relays its standard streams, its signals and its exit code."""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from spanreel.cli.mcp_recording import Recording
from spanreel.cli.mcp_screen import Screen
from spanreel.model.errors import ConfigError

_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_BUFFER_BYTES = 256 * 1024
_QUIET_SECONDS = 0.5


def relay(command: Sequence[str], screen: Screen, recording: Recording) -> int:
    """Returns once the server has ended, with its exit code, or minus the signal that ended it."""
    server = _start(command)
    assert server.stdin and server.stdout
    for name in _SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: server.send_signal(number))
    client = _Client()
    answers = threading.Thread(target=_relay_answers, args=(server.stdout, client, recording), daemon=True)
    answers.start()
    threading.Thread(target=_relay_requests, args=(server.stdin, client, screen), daemon=True).start()
    exit_code = server.wait()
    # A child of the server may hold its output open, so the wait for the rest ends once nothing moves.
    seen = None
    while answers.is_alive() and (client.busy or seen != client.lines):
        seen = client.lines
        answers.join(_QUIET_SECONDS)
    client.close()
    recording.end(exit_code)
    return exit_code


def _start(command: Sequence[str]) -> subprocess.Popen[bytes]:
    # The server has no business with the key to the recordings.
    environment = {name: value for name, value in os.environ.items() if name != "SPANREEL_API_KEY"}
    try:
        return subprocess.Popen(
            command,
            # On Windows only this finds `npx.cmd` for `npx`.
            executable=shutil.which(command[0]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=_BUFFER_BYTES,
            env=environment,
        )
    except OSError as error:
        raise ConfigError(
            f"Can't start {command[0]}: {error.strerror}. Check the command after `--`."
        ) from None


class _Client:
    """The client's ends of the pipes. They get new descriptors, so that nothing else can write there."""

    def __init__(self) -> None:
        self.requests = os.fdopen(os.dup(0), "rb", _BUFFER_BYTES)
        self._answers = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._writing = threading.Lock()
        self.lines = 0

    @property
    def busy(self) -> bool:
        return self._writing.locked()

    def send(self, line: bytes) -> bool:
        """False once the client has stopped reading."""
        with self._writing:
            self.lines += 1
            return _write(self._answers, line)

    def close(self) -> None:
        with self._writing, suppress(OSError):
            self._answers.close()


def _relay_requests(server: IO[bytes], client: _Client, screen: Screen) -> None:
    # However this ends, the server's input closes, and so nothing passes unscreened.
    with suppress(OSError), server:
        for line in client.requests:
            passed, answer = screen.check(line)
            if answer:
                client.send(answer)
            if passed and not _write(server, passed):
                return


def _relay_answers(server: IO[bytes], client: _Client, recording: Recording) -> None:
    with server:
        for line in server:
            # Before the client has the answer, since it may use the request's id again at once.
            recording.answered(line)
            if not client.send(line):
                return
    client.close()


def _write(pipe: IO[bytes], line: bytes) -> bool:
    try:
        pipe.write(line)
        pipe.flush()
    except OSError, ValueError:
        return False
    return True
