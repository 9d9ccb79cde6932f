"""The pytest plugin.

pytest loads this module in every session of every project that has WarpForge installed, whatever
its own version. So all that only `--warpforge` needs is imported once that is seen.
"""

from __future__ import annotations

from collections.abc import Generator

import pytest

_RUN_NO_TESTS = "collectonly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("warpforge").addoption(
        "--warpforge",
        metavar="DIR",
        help="Record the tests' GPU work into the trace DIR, and hold them to their budgets.",
    )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, None]:
    if "--warpforge" in args:
        from warpforge._pytest_plugin.command_line import keep_folder_from_paths

        keep_folder_from_paths(early_config, parser, args)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "warpforge(gpu_time=None, kernels=None, cycles=None): with --warpforge, fail the test if "
        'it takes more GPU time than this, such as "5ms", launches more kernels, or takes more '
        "cycles on Vortex.",
    )
    folder = config.getoption("warpforge")
    if folder is None or any(config.getoption(name, False) for name in _RUN_NO_TESTS):
        return
    if int(pytest.__version__.partition(".")[0]) < 8:
        raise pytest.UsageError(f"--warpforge needs pytest 8 or later, not {pytest.__version__}")
    from warpforge._pytest_plugin.session import RecordedSession

    config.pluginmanager.register(RecordedSession(config, folder), "warpforge-session")
