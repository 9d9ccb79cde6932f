import pytest

from tests.timeline.engine import Engine
from tests.timeline.scenes import Viewer


@pytest.fixture(scope="session")
def engine():
    started = Engine()
    yield started
    started.close()


@pytest.fixture(params=["perfetto", "chrome"])
def viewer(request, engine, tmp_path):
    return Viewer(engine, request.param, tmp_path / "timeline")
