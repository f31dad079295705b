"""Fixtures that start real servers on free ports."""

import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test sees the settings or the data of whoever runs it."""
    for name in list(os.environ):
        if name.startswith(("SPANREEL_", "OTEL_", "ALG_")) and not name.startswith("SPANREEL_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))


@pytest.fixture
def serve(tmp_path_factory):
    """Starts servers in this process: `serve()`, `serve(config_dict)` or `serve(data_dir=path)`."""
    from tests.servers import running

    with ExitStack() as stack:

        def start(config=None, data_dir=None):
            return stack.enter_context(running(data_dir or tmp_path_factory.mktemp("data"), config))

        yield start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def spawn(tmp_path_factory):
    """Starts `spanreel serve` as a process of its own, for tests that signal it."""
    from tests.servers import spawned

    with ExitStack() as stack:

        def start(*arguments, data_dir=None, **options):
            return stack.enter_context(
                spawned(data_dir or tmp_path_factory.mktemp("data"), *arguments, **options)
            )

        yield start
