import pytest

from tests.live.jobs import Job
from warpforge._journal import host


@pytest.fixture
def job(tmp_path, monkeypatch):
    made = Job(tmp_path / "runs" / "a")
    monkeypatch.setattr(host, "now", lambda: made.time)
    yield made
    for rank in made.ranks:
        rank.writer.abandon()
