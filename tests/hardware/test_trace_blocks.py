"""`trace()` and `span()` in PyTorch programs on a real GPU."""

import importlib.util
import os
import sys

import pytest

from tests.driving import execute, losses, rows, value
from tests.hardware.conftest import PROGRAMS

pytestmark = [
    pytest.mark.nvidia,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch"),
]
ADDS = "select count(duration_ns) from kernels where name like '%Functor%add%'"


def play(scene, folder, *more):
    result = execute(sys.executable, PROGRAMS / "blocks.py", scene, folder, *more, timeout=280)
    assert result.returncode == 0, result.stderr
    return result


def test_the_last_recording_is_as_complete_as_the_first(tmp_path):
    count = 100 if os.environ.get("SOAK") else 16
    play("repeated", tmp_path, count)
    for number in range(count):
        assert value(tmp_path / str(number), ADDS) == 1000, number
        assert losses(tmp_path / str(number)) == {}, number


def test_kernels_find_their_spans(tmp_path):
    play("attribution", tmp_path / "t")
    query = """select s.name, span_source, count(*)
        from kernels join spans s using (span_id) group by all"""
    found = {(name, source): count for name, source, count in rows(tmp_path / "t", query)}
    assert found["first", "launch"] == 30
    assert found["second", "launch"] == 50
    assert found["range", "launch"] == 5
    assert found["backward", "inferred"] >= 3
    assert ("forward", "inferred") not in found


def test_a_later_profiler_takes_nothing(tmp_path):
    result = play("ours_first", tmp_path / "t")
    print(result.stderr)
    assert value(tmp_path / "t", ADDS) == 3000
    assert "MULTIPLE_SUBSCRIBERS" in result.stderr


def test_an_earlier_profiler_is_left_alone_and_named(tmp_path):
    result = play("theirs_first", tmp_path / "t")
    assert int(result.stdout) == 1000
    assert "another profiler" in result.stderr
    assert losses(tmp_path / "t") == {"cupti_conflict": None}


def test_forked_and_spawned_workers_are_whole(tmp_path):
    play("workers", tmp_path / "t")
    assert rows(tmp_path / "t", f"{ADDS} group by process_id") == [(700,), (700,)]
    assert losses(tmp_path / "t") == {}
