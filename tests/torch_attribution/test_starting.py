"""How `--torch` reaches a program, and what is said where it cannot."""

import sys

import pytest

import warpforge
from tests.doubles.build import compile_cpp
from tests.driving import ROOT, execute, losses, rows
from warpforge._capture.attribution import Attribution
from warpforge._journal.layout import TraceFolder

KEYS = ("Input Dims", "module", "line", "forward")


@pytest.mark.timeout(300)
def test_a_block_records_as_much_as_passes_its_self_test(record):
    run = record("blocks.py", path=[ROOT])
    known = {
        scene: [key for key in KEYS if key in run.operators(scene, "aten::mm")[0]]
        for scene in ("imports torch", "no frames", "no inputs", "no nodes")
    }
    assert known == {
        "imports torch": ["Input Dims", "module", "line", "forward"],
        "no frames": ["Input Dims", "forward"],
        "no inputs": ["module", "line", "forward"],
        "no nodes": ["Input Dims"],
    }
    assert run.operators("paused forward", "aten::mm")[0]["forward"] == "aten::addmm"
    assert run.operators("between") == run.operators("no callbacks") == []
    assert run.operators("modes")[0]["Input Dims"] == [[7]]
    details = rows(run.trace, "select detail from losses where reason = 'no_attribution'")
    assert sorted(detail.partition(":")[0] for (detail,) in details) == [
        "GPU work has no operators",
        "backward operators have no forward ones",
        "operators have no shapes",
        "operators have no source lines or modules",
    ]
    assert run.results == {"restored": True, "finders": True}


def python(tmp_path, code, path=""):
    variables = Attribution(TraceFolder(tmp_path)).variables({"PYTHONPATH": str(path)})
    plain, hooked = (
        execute(sys.executable, "-c", code, env=env) for env in ({"PYTHONPATH": path}, variables)
    )
    assert (hooked.returncode, hooked.stdout) == (plain.returncode, plain.stdout)
    return hooked


def test_a_program_keeps_its_path_and_its_own_sitecustomize(tmp_path):
    look = "import sys; print(sys.path, getattr(sys.modules.get('sitecustomize'), '__file__', 0))"
    assert python(tmp_path, look).stderr == ""
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    result = python(tmp_path, look, tmp_path)
    assert (result.stdout.count("mine\n"), result.stderr) == (1, "")


def test_another_package_named_torch_is_left_as_it_is(tmp_path):
    (tmp_path / "torch.py").write_text("answer = 42")
    code = "import importlib.util as u; u.find_spec('torch'); import torch; print(torch.answer)"
    assert python(tmp_path, code, tmp_path).stdout == "42\n"


def test_the_user_is_told_if_nothing_imported_torch(gpu):
    result = gpu.run("init(); launch()", flags=["--torch"])
    assert "no process was seen to import torch" in result.stderr
    assert losses(gpu.trace) == {"no_attribution": None}
    with warpforge.open(gpu.trace) as trace:
        assert trace.table("kernels").num_rows == 1


def test_the_user_is_told_of_a_pytorch_that_was_not_reached(gpu):
    library = gpu.folder / "libtorch_cpu.so"
    compile_cpp("-shared", "-xc++", "/dev/null", "-Wl,-soname,libtorch_cpu.so", "-o", library)
    start = f"import ctypes; ctypes.CDLL({str(library)!r}); init()"
    # One that launches nothing, as Inductor's compiling process, has lost nothing.
    idle = [sys.executable, "-c", f"from gpu_double import init; {start}"]
    code = f"import subprocess; subprocess.run({idle}, check=True); {start}; launch()"
    result = gpu.run(code, flags=["--torch"])
    [(detail,)] = rows(gpu.trace, "select detail from losses where reason = 'no_attribution'")
    assert "without -I, -E or -S" in detail
    assert result.stderr.count(detail) == 1
