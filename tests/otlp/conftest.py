import os

import pytest

from tests.doubles.otlp_receiver_double import ReceiverDouble


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    """The tests may themselves be running in CI, or under a tracer."""
    for name in [*os.environ]:
        if name.startswith(("OTEL_", "GITHUB_", "CI_", "TRACEPARENT", "WARPFORGE_SPAN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def receiver():
    with ReceiverDouble() as double:
        yield double
