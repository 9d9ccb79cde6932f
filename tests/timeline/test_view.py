"""`warpforge view`, as a browser meets it."""

import contextlib
import http.client
import os
import re
import signal
import socket
import subprocess
import threading
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.driving import WARPFORGE, cli
from tests.timeline.scenes import Program, export
from warpforge._exporters.timeline import server as serving

UI = "https://ui.perfetto.dev"


@pytest.fixture
def program(tmp_path):
    with Program(tmp_path / "<t>") as made:
        made.kernel("early", 10, 20)
        made.kernel("late", 1000, 2000)
    return made


@contextlib.contextmanager
def viewing(trace, *flags, **variables):
    """Gives the printed address, and a list that gets the messages once it has been stopped."""
    outer = ("SSH_", "BROWSER", "DISPLAY", "WAYLAND_")
    environment = {name: text for name, text in os.environ.items() if not name.startswith(outer)}
    with subprocess.Popen(
        [*WARPFORGE, "view", trace, "--port", "0", *flags],
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            address, messages = process.stdout.readline().strip(), []
            assert ask(address).status == 200
            yield address, messages
            process.send_signal(signal.SIGINT)
            messages += process.communicate(timeout=30)[1].splitlines()
            assert process.returncode == 0
        finally:
            process.kill()


def ask(address, method="GET", path=None, **headers):
    parts = urlsplit(address)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, path or parts.path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
    return response


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_it_serves_the_window_to_the_ui_and_nothing_else_to_anyone(program, tmp_path):
    export(program.path, tmp_path / "expected", start="500ns")
    (scratch := tmp_path / "scratch").mkdir()
    with viewing(program.path, "--start", "500ns", TMPDIR=str(scratch)) as (address, messages):
        page, file = ask(address).body.decode(), address + "timeline.pftrace"
        assert f'<iframe src="{UI}/#!/?' in page
        assert f"visStart={program.zero + 500}&" in page
        assert "&lt;t&gt;</title>" in page
        assert ask(file).body == (tmp_path / "expected").read_bytes()
        for method in ("GET", "OPTIONS"):
            assert ask(file, method, Origin=UI).headers["Access-Control-Allow-Origin"] == UI
            assert (
                "Access-Control-Allow-Origin" not in ask(file, method, Origin=UI + ".test").headers
            )
        assert ask(file, Host="localhost:1234").status == 200
        assert {ask(file, Host=host).status for host in ("127.0.0.1.test", "")} == {403}
        folder = urlsplit(address).path
        for path in (
            "/",
            "/timeline.pftrace",
            "/x/timeline.pftrace",
            folder + "../x",
            folder + "x",
        ):
            assert ask(address, path=path).status == 404
        assert not any(scratch.iterdir())
    assert "serving 1 slice " in messages[0]
    assert "needs the internet" in messages[1]


@pytest.mark.parametrize("flags", [[], ["--no-browser"]])
def test_it_starts_the_browser_unless_told_not_to(program, tmp_path, flags):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}.new; mv {opened}.new {opened}\n')
    browser.chmod(0o755)
    with viewing(program.path, *flags, BROWSER=str(browser)) as (address, _):
        deadline = time.monotonic() + (1 if flags else 30)
        while not opened.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
    assert not opened.exists() if flags else opened.read_text() == address + "\n"


def test_over_ssh_it_prints_the_tunnel(program):
    variables = {"SSH_CONNECTION": "192.0.2.1 50000 192.0.2.9 2222", "LOGNAME": "ada"}
    with viewing(program.path, **variables) as (address, messages):
        port = urlsplit(address).port
    assert f"`ssh -N -L {port}:127.0.0.1:{port} -p 2222 ada@192.0.2.9`" in messages[-1]


def test_on_the_uis_own_port_it_gives_a_deep_link_and_else_moves_aside(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "UI_PORT", free_port())
    (tmp_path / "file").write_bytes(content := os.urandom(3_000_000))
    with (
        open(tmp_path / "file", "rb") as file,
        serving.Server(None, UI + ":443/") as first,
        serving.Server(None, UI) as second,
    ):
        assert first.server_address == ("127.0.0.1", serving.UI_PORT)
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{22}/", second.offer(file, "t", None))
        ui, _, settings = first.offer(file, "t", None).partition("/#!/?")
        assert ui == UI + ":443"
        threading.Thread(target=first.serve_forever, daemon=True).start()
        [address] = parse_qs(settings)["url"]
        answer = ask(address, Origin=UI)
        assert (answer.body, answer.headers["Access-Control-Allow-Origin"]) == (content, UI)
        assert ask(address.removesuffix("timeline.pftrace")).status == 404
        first.shutdown()


def test_bad_input_is_one_line_and_status_2(program):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for flags, message in (
            (["--port", port], f"cannot listen on port {port} (Address already in use)"),
            (["--port", "70000"], "--port"),
            (["--port", "0", "--ui", "ui.perfetto.dev"], "is not a web address"),
            (["--port", "0", "--span", "none"], "this trace has no spans"),
        ):
            result = cli("view", program.path, "--no-browser", *flags)
            assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
            assert message in result.stderr
