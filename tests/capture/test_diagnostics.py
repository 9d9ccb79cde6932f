"""WarpForge's own messages."""

import json
import sys

import pytest

from tests.driving import execute

IMPORTS = (
    "import sys\nfrom warpforge._diagnostics import debug\nfrom warpforge._errors import warn\n"
)
WARNING = "warpforge: warning: 100% {odd}\n"


def stderr(code, log=""):
    result = execute(sys.executable, "-Werror", "-c", IMPORTS + code, env={"WARPFORGE_LOG": log})
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    return result.stderr


def test_debug_messages_are_silent_and_free_unless_asked_for():
    code = "debug('sent', spans=3, to='a')\n"
    assert stderr(code + "assert 'structlog' not in sys.modules") == ""
    assert stderr(code, "debug") == "warpforge: debug: sent spans=3 to='a'\n"


def test_json_lines():
    lines = stderr("debug('sent', spans=3, odd={1}); warn('late')", "json").splitlines()
    sent, late = map(json.loads, lines)
    assert sent.items() >= {"event": "sent", "level": "debug", "spans": 3, "odd": "{1}"}.items()
    assert (late["event"], late["level"]) == ("late", "warning")


def test_the_programs_logging_is_neither_used_nor_changed():
    code = """warn('100% {odd}')
assert 'structlog' in sys.modules
import logging, structlog
assert not structlog.is_configured() and not logging.root.handlers
structlog.configure([lambda *_: sys.exit(3)])
structlog.contextvars.bind_contextvars(user=1)
warn('100% {odd}')"""
    assert stderr(code) == WARNING * 2


@pytest.mark.parametrize(
    "code",
    [
        "sys.modules['structlog'] = None; warn('100% {odd}')",
        "class Last:\n  def __del__(self, warn=warn): warn('100% {odd}')\nlast = Last()",
    ],
    ids=["without structlog", "at shutdown"],
)
def test_a_warning_is_the_same_when_structlog_cannot_be_loaded(code):
    assert stderr(code) == WARNING


def test_nothing_raises():
    code = """class Rude:
    def __repr__(self): raise RuntimeError
debug('odd', value=Rude())
sys.stderr = None
warn('unheard')"""
    assert stderr(code, "debug") == ""
