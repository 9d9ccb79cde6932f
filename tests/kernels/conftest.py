import os

import pytest


@pytest.fixture(scope="package", autouse=True)
def _shared_cache(tmp_path_factory):
    """One cache for the run and all its workers, so that nothing is compiled twice."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARPFORGE_CACHE", str(folder / "kernel-cache"))
        yield
