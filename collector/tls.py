"""Loads the listeners' certificate and key, or says what is wrong with them."""

import ssl
from pathlib import Path

from spanreel.model.errors import ConfigError
from spanreel.model.settings import Tls


def server_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password, OpenSSL would wait for one at the terminal.
        context.load_cert_chain(
            Path(tls.cert_file).expanduser(), Path(tls.key_file).expanduser(), password=""
        )
    except OSError as error:
        cause = "they are not a PEM certificate and its unencrypted key"
        raise ConfigError(
            f"Can't use {tls.cert_file} and {tls.key_file} for TLS: "
            f"{cause if isinstance(error, ssl.SSLError) else error.strerror}. Check cert_file and key_file."
        ) from None
    return context


def key_and_chain(tls: Tls) -> tuple[bytes, bytes]:
    """For gRPC, which reports a bad pair only as a failure to bind."""
    server_context(tls)
    return Path(tls.key_file).expanduser().read_bytes(), Path(tls.cert_file).expanduser().read_bytes()
