"""Fixtures for replay tests."""

import pytest

from tests.replay.rig import project, ready, target  # noqa: F401
from tests.replay.targets import echo, sdk_agent
from tests.servers import running


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture(scope="session", params=["1.0", "0.3"])
def _sdk_server(request):
    with sdk_agent(request.param) as agent:
        agent.version = request.param
        yield agent


@pytest.fixture
def real_agent(_sdk_server):
    """A real a2a-sdk server, in each version."""
    _sdk_server.requests, _sdk_server.contexts = [], []
    _sdk_server.answer, _sdk_server.style = echo, "message"
    return _sdk_server
