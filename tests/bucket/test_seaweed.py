"""Against a real S3 server. It takes seconds to start, so each test does much."""

import os
import signal

import duckdb
import pyarrow.dataset
import pytest

import warpforge
from tests.driving import cli_here, rows, value
from tests.peers.processes import eventually
from tests.peers.seaweed import BUCKET, seaweed
from tests.synthetic import all_rows, training
from warpforge._errors import WarpForgeError
from warpforge._store.manifest import Manifest


@pytest.fixture(scope="module")
def _server():
    with seaweed() as started:
        yield started


@pytest.fixture
def server(_server, monkeypatch, tmp_path):
    for name, setting in _server.variables.items():
        monkeypatch.setenv(name, setting)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return _server


def count(url, table):
    try:
        return value(url, f"select count(*) from {table}")
    except WarpForgeError:  # The upload has yet to begin.
        return 0


def test_a_server_that_is_killed_during_an_upload_delays_it_and_loses_nothing(server, gpu):
    url = f"{server.url}/out age/it's"
    program = """
        init()
        while True:
            with warpforge.span("burst"):
                launch_many(150_000)  # More than a part.
                synchronize()
            print("done", flush=True)
            if not sys.stdin.readline():
                sys.exit(7)
    """
    with gpu.start(program, flags=["--upload", url]) as run:

        def burst():
            print(file=run.stdin, flush=True)
            assert run.stdout.readline() == "done\n"

        try:
            burst()
            assert eventually(lambda: count(url, "kernels"))
            assert ("running",) in rows(url, "select ending from processes")
            burst()
            server.kill()
            try:
                burst()  # The program goes on, and so does its projector.
                assert "does not answer" in run.stderr.readline()
                assert eventually(lambda: Manifest.load(gpu.trace, 1).next_part >= 3)
                assert cli_here("upload", gpu.trace, "--patience", 0).returncode == 1
            finally:
                server.start()
            assert eventually(lambda: count(url, "kernels") >= 3 * 131_072, 120)
            _, messages = run.communicate(timeout=120)
        finally:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
    assert run.returncode == 7
    assert "warning" not in messages
    assert f"600,000 kernels, 4 spans in {gpu.trace} and {url}" in messages
    with warpforge.open(gpu.trace) as folder, warpforge.open(url) as bucket:
        for table in folder._files:
            assert bucket.table(table).equals(folder.table(table))
    path = f"{BUCKET}/out age/it's/kernels"
    plain = pyarrow.dataset.dataset(path, filesystem=server.filesystem())
    counts = duckdb.from_arrow(plain).aggregate("count(*), count(distinct kernel_id)")
    assert counts.fetchall() == [(600_000, 600_000)]
    assert cli_here("verify", url).returncode == 0
    assert "up to date" in cli_here("upload", gpu.trace).stdout


def test_wrong_keys_are_said_at_once_and_a_killed_program_still_arrives(server, gpu, monkeypatch):
    url = f"{server.url}/keys"
    with monkeypatch.context() as wrong:
        wrong.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        run = gpu.start("print(flush=True); sys.stdin.read()", flags=["--upload", url])
    with run:
        assert "denies access" in run.stderr.readline()
        _, messages = run.communicate(timeout=120)
    assert run.returncode == 0
    assert f"`warpforge upload {gpu.trace} {url}` finishes it" in messages
    files = (path for path in gpu.trace.rglob("*") if path.is_file())
    assert not any(b"wrong-secret" in path.read_bytes() for path in files)
    assert "has no bucket" in cli_here("upload", gpu.trace, "s3://misspelt/a").stderr
    assert cli_here("upload", gpu.trace).returncode == 0
    assert all_rows(url) == all_rows(gpu.trace)

    program = f"""
        with warpforge.trace(TRACE, overwrite=True, upload="{server.url}/killed/{{rank}}"):
            with warpforge.span("last words"):
                assert not {{"pyarrow", "numpy"}} & sys.modules.keys()
                os.kill(os.getpid(), signal.SIGKILL)
    """
    gpu.run(program, launcher=False, env={"RANK": 3}, status=-signal.SIGKILL)
    url = f"{server.url}/killed/3"
    assert eventually(lambda: count(url, "processes where ending <> 'running'"))
    assert rows(url, "select name from spans") == [("last words",)]


def test_every_reading_command_answers_for_a_url_as_for_its_folder(server, tmp_path):
    places = {}
    for name in "ab":
        training(tmp_path / name, steps=6)
        places[str(tmp_path / name)] = url = f"{server.url}/reading/{name}"
        assert cli_here("upload", tmp_path / name, url).returncode == 0
    (a, url_a), (b, url_b) = places.items()
    for command in (
        ["summary", a, "--span", "step", "--json"],
        ["query", a, "select name, count(*) from kernels group by 1 order by 1"],
        ["inspect", a, "--json"],
        ["roofline", a, "--json"],
        ["diff", a, b, "--json"],
        ["check", a, "--baseline", b, "--json"],
        ["export", a, "--to", "chrome", "-o", "-"],
        ["verify", a],
    ):
        local, remote = cli_here(*command), cli_here(*(places.get(w, w) for w in command))
        assert local.stdout, local.stderr
        assert remote.stdout.replace(url_a, a).replace(url_b, b) == local.stdout, command
        assert remote.returncode == local.returncode
    assert f"Next: warpforge query {url_a} " in cli_here("summary", url_a).stdout
    assert cli_here("report", url_a, "-o", tmp_path / "a.html").returncode == 0
    assert url_a in (tmp_path / "a.html").read_text()
    both = cli_here("compare", f"{server.url}/reading", "--json")
    assert both.returncode == 0
    assert url_a in both.stdout
    assert url_b in both.stdout
