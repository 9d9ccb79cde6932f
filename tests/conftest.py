import gc
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.doubles import vortex_double as libvortex
from tests.doubles.build import HERE, build_doubles, doubles_environment
from tests.driving import WARPFORGE, execute, need
from warpforge._resources import COLLECTOR_LIBRARY

settings.register_profile(
    "repeatable", deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")

_PRELUDE = "import os, signal, sys, threading, time\n"
_LONGEST = {"test_native_code.py", "test_peers.py", "test_installing.py", "torch_attribution"}
_LONGEST |= {"test_answers.py"}

_REAL_VORTEX = pytest.StashKey()


def pytest_configure(config):
    config.addinivalue_line("markers", "simx: needs Vortex's simulator, named by WARPFORGE_VORTEX")
    # Taken out of the environment, so that only the tests that ask for it have a Vortex device.
    named = os.environ.pop("WARPFORGE_VORTEX", "")
    inherited = getattr(config, "workerinput", {}).get("vortex")
    config.stash[_REAL_VORTEX] = inherited or (named and os.path.abspath(named))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["vortex"] = node.config.stash[_REAL_VORTEX]


def pytest_itemcollected(item):
    if "simx" in getattr(item, "fixturenames", ()):
        item.add_marker("simx")


def pytest_collection_modifyitems(items):
    """The longest go first. Begun near the end, one would leave the other workers idle."""
    items.sort(key=lambda item: _LONGEST.isdisjoint([item.path.parent.name, item.path.name]))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks through all that has been imported.
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def built(request, tmp_path_factory):
    """`built(name, build)` gives a copy of a folder that `build` fills once for all workers."""
    import fcntl

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if hasattr(request.config, "workerinput") else base

    def copy(name, build):
        original = shared / f"built-{name}"
        with open(f"{original}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not original.exists():
                build(draft := tmp_path_factory.mktemp(name))
                draft.rename(original)
        return shutil.copytree(original, tmp_path_factory.mktemp(name), dirs_exist_ok=True)

    return copy


@pytest.fixture(scope="session")
def double_environment(built):
    need(os.path.exists(COLLECTOR_LIBRARY), "the native collector")
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    return doubles_environment(built("doubles", build_doubles)) | {"PYTHONPATH": path}


class Stage:
    """Runs a Python program. Its trace is `self.trace`, which it can name as TRACE."""

    def __init__(self, folder, environment, imports):
        self.folder, self.trace = folder, folder / "trace"
        self._environment, self._imports = environment, imports

    def _command(self, code, launcher, flags):
        script = self.folder / "program.py"
        header = f"{_PRELUDE}{self._imports}\nTRACE = {str(self.trace)!r}\n"
        script.write_text(header + textwrap.dedent(code))
        prefix = [*WARPFORGE, "run", "-o", self.trace, *flags, "--"] if launcher else []
        return [*prefix, sys.executable, script]

    def run(self, code, *, launcher=True, flags=(), env=None, status=0):
        command = self._command(code, launcher, flags)
        result = execute(*command, env=self._environment | (env or {}), cwd=self.folder)
        assert result.returncode == status, result.stderr
        return result

    def start(self, code, *, launcher=True, flags=()):
        """In a process group of its own. Returns once the program has printed a line."""
        process = subprocess.Popen(
            self._command(code, launcher, flags),
            env=os.environ | {name: str(value) for name, value in self._environment.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell starts a background job with Ctrl-C ignored, and children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert process.stdout.readline(), process.stderr.read()
        return process


@pytest.fixture
def gpu(tmp_path, double_environment):
    """Programs that use the real collector on the CUDA test double."""
    return Stage(tmp_path, double_environment, "import warpforge\nfrom gpu_double import *")


@pytest.fixture(params=["native", "plain"])
def cpu(request, tmp_path):
    """Programs with no GPU, once for each of the two journal writers."""
    imports = "import warpforge"
    if request.param == "native":
        need(os.path.exists(COLLECTOR_LIBRARY), "the native collector")
    else:
        imports += "\nfrom warpforge._capture import native\nnative.library_path = lambda: '/none'"
    return Stage(tmp_path, {}, imports)


@pytest.fixture(scope="session")
def built_vortex_double(built):
    return built("vortex-double", libvortex.build)


@pytest.fixture
def vortex_double(built_vortex_double, tmp_path_factory, monkeypatch):
    """WARPFORGE_VORTEX names a libvortex test double, which `configure` shapes."""
    folder = tmp_path_factory.mktemp("libvortex")
    yield (double := libvortex.VortexDouble(built_vortex_double, folder, monkeypatch))
    # A runtime lives as long as its process, and so would the worker of each test's library.
    if runtime := sys.modules.get("warpforge._backends.vortex.runtime"):
        for library in [each for each in runtime._runtimes if each.path == str(double.path)]:
            runtime._runtimes.pop(library).machine.end()


@pytest.fixture
def simx(request, monkeypatch):
    """The real library. CI has none, so this skips there too."""
    named = request.config.stash[_REAL_VORTEX]
    if not named:
        pytest.skip("needs Vortex's simulator: set WARPFORGE_VORTEX to its libvortex.so")
    library = libvortex.Library(Path(named), monkeypatch)
    if not library.path.is_file():
        pytest.fail(f"WARPFORGE_VORTEX is {named}, but there is no file {library.path}")
    return library


@pytest.fixture(params=["vortex_double", pytest.param("simx", marks=pytest.mark.simx)])
def any_vortex(request):
    """Once the test double, and once the real simulator."""
    return request.getfixturevalue(request.param)
