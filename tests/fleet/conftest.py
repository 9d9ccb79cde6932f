import pytest

from tests.fleet.made import make_three


@pytest.fixture
def three(built):
    """The runs `one`, `night/two` and `night/deep/three`."""
    return built("three-runs", make_three)
