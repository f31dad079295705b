import gzip
import io
import random
import tracemalloc
import zlib

import pytest

from spanreel.collector.admission import Admission
from spanreel.collector.http_body import admitted_body, headers_of
from spanreel.model.errors import BadInput, LimitExceeded, UnsupportedMedia
from spanreel.model.settings import MIB, Limits

DATA = random.Random(1).randbytes(300_000) + bytes(5 * MIB)
GZIP = gzip.compress(DATA, 1)


def read(data, coding="", length="true", limit=None):
    environ = {"wsgi.input": io.BytesIO(data), "HTTP_CONTENT_ENCODING": coding}
    if length is None:
        environ["wsgi.input_terminated"] = True
    else:
        environ["CONTENT_LENGTH"] = str(len(data)) if length == "true" else length
    admission = Admission(MIB)
    try:
        with admitted_body(environ, Limits(max_request_bytes=limit or len(DATA)), admission) as body:
            assert admission.held_bytes == len(body)
            return body
    finally:
        assert admission.held_bytes == 0


@pytest.mark.parametrize("length", ["true", None])
@pytest.mark.parametrize(
    ("coding", "data"),
    [
        ("", DATA),
        ("GZip", GZIP),
        ("gzip", gzip.compress(DATA[:7]) + gzip.compress(b"") + gzip.compress(DATA[7:], 1)),
        ("deflate", zlib.compress(DATA, 1)),
    ],
    ids=["plain", "gzip", "members", "deflate"],
)
def test_a_body_is_read_up_to_the_limit_and_no_further(coding, data, length):
    assert read(data, coding, length) == DATA
    with pytest.raises(LimitExceeded, match="max_request_bytes"):
        read(data, coding, length, limit=len(DATA) - 1)


def test_a_bomb_is_refused_while_it_inflates():
    bomb = gzip.compress(bytes(8 * MIB)) * 100
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded):
            read(bomb, "gzip", limit=4 * MIB)
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()


def test_endless_empty_members_are_refused():
    with pytest.raises(LimitExceeded, match="members"):
        read(gzip.compress(b"") * 10_001, "gzip")


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (b"abc", {"length": "4"}, "cut off"),
        (GZIP[:-1], {"coding": "gzip"}, "cut off"),
        (GZIP + b"junk", {"coding": "gzip"}, "not valid gzip"),
        (b"plain", {"coding": "deflate"}, "not valid gzip"),
        (b"abc", {"length": "-1"}, "Content-Length"),
    ],
    ids=range(5),
)
def test_a_broken_body_is_an_error(data, options, cause):
    with pytest.raises(BadInput, match=cause):
        read(data, **options)


def test_an_unknown_coding_names_the_known_ones():
    with pytest.raises(UnsupportedMedia, match="gzip, deflate"):
        read(b"x", "zstd")


@pytest.mark.parametrize("codec", ["utf-8", "latin-1"])
def test_headers_have_lower_case_names_and_the_project_is_text(codec):
    project = "café".encode(codec).decode("latin-1")
    environ = {"HTTP_X_SPANREEL_PROJECT": project, "CONTENT_TYPE": "a/b", "PATH_INFO": "/"}
    assert headers_of(environ) == {"x-spanreel-project": "café", "content-type": "a/b"}
