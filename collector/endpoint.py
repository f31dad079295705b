"""The address that a listener binds, written `host:port`."""

import errno
from typing import NamedTuple, Self

from spanreel.model.errors import ConfigError


class Endpoint(NamedTuple):
    host: str
    port: int
    """0 asks the system for a free port."""

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.strip().rpartition(":")
        if not colon or "/" in host or not port.isdecimal() or int(port) > 65535:
            raise ConfigError(f"{text!r} is not an endpoint. Write host:port, as in 127.0.0.1:4318.")
        return cls(host.strip("[]") or "0.0.0.0", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def url(self, tls: bool = False) -> str:
        """Where a client on this machine reaches the listener."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{'https' if tls else 'http'}://{self._replace(host=host)}"

    def bind_failure(self, error: OSError, purpose: str, setting: str) -> ConfigError:
        if error.errno == errno.EADDRINUSE:
            return ConfigError(
                f"Port {self.port} ({purpose}) is taken on {self.host}. "
                f"Stop the program that has it, or choose another with {setting}."
            )
        return ConfigError(f"Can't listen on {self} ({purpose}): {error.strerror}. Check {setting}.")
