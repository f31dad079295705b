"""Describes binary attachments, whose bytes are never recorded."""

import hashlib
import re

import msgspec

from spanreel.model.values import Attributes, Value

# The look-behind admits only a quote that opens a value, and the look-ahead leaves keys alone.
_BINARY_STRING = re.compile(
    rb'(?<=[:,\[])"(?:data:([\w.+/-]{0,100})[^",\\]{0,100};base64,([^"\\]*+)|([A-Za-z0-9+/=_-]{2048,}+))"(?!:)'
)
_MODALITIES = ("image", "audio", "video")


def blob_part(data: Value, mime_type: Value = None) -> Attributes:
    """`data` is base64. The digest is that of this text, and tells whether two attachments are the same."""
    text = data if isinstance(data, str) else ""
    part: Attributes = {"type": "blob"}
    if isinstance(mime_type, str) and mime_type:
        kind = mime_type.partition("/")[0]
        part |= {"modality": kind if kind in _MODALITIES else "document", "mime_type": mime_type}
    size = len(text.rstrip("=")) * 3 // 4
    return part | {"size": size, "sha256": hashlib.sha256(text.encode()).hexdigest()}


def linked_part(url: Value, modality: str) -> Attributes:
    """A URL is kept, unless it is a `data:` URL and so the attachment itself."""
    if isinstance(url, str) and url[:5].lower() == "data:":
        head, _, data = url.partition(",")
        return blob_part(data, head[5:105].partition(";")[0])
    return {"type": "uri", "modality": modality, "uri": url}


def without_binary(value: Value) -> Value:
    """For values of unknown shape: each `data:` URL and long base64 string becomes a description."""

    def describe(match: re.Match[bytes]) -> bytes:
        mime_type, data, bare = (group.decode() for group in match.groups(b""))
        if bare and not all(re.search(kind, bare[:512]) for kind in ("[A-Z]", "[a-z]", "[0-9]")):
            # Base64 mixes all three, which a run of digits, a hex dump or a DNA sequence does not.
            return match[0]
        return msgspec.json.encode(blob_part(data or bare, mime_type))

    encoded, found = _BINARY_STRING.subn(describe, msgspec.json.encode([value]))
    return msgspec.json.decode(encoded)[0] if found else value
