import pytest

from tests.ring.rings import jobs


@pytest.fixture
def new_job(tmp_path):
    with jobs(tmp_path) as make:
        yield make


@pytest.fixture
def job(new_job):
    return new_job()
