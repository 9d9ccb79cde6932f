"""`--salt` on real Triton and torch.compile kernels."""

import importlib.util
import json
import sys

import pytest

from tests.driving import ROOT, cli, cli_here, execute, losses, rows
from tests.hardware.conftest import PROGRAMS

HAS_TRITON = all(map(importlib.util.find_spec, ("torch", "triton")))
pytestmark = [
    pytest.mark.nvidia,
    pytest.mark.skipif(not HAS_TRITON, reason="needs torch and triton"),
]
PROGRAM = [sys.executable, PROGRAMS / "salted_triton.py"]
SOURCE = ROOT / "benchmarks" / "salt_kernels.py"
# For each launch: its name, its blocks, whether a graph ran it, and the blocks that have salt.
LAUNCHES = """
    select any_value(name), any_value(grid_x * grid_y * grid_z), any_value(graph_id is not null),
           count(block)
    from kernels left join (select * from salt where kind = 'block') using (kernel_id)
    where name in ({names}) or name like 'triton_%' group by kernel_id order by kernel_id
"""


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caches")
    names = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "WARPFORGE_CACHE")
    return {name: folder / name for name in names}


def printed(result):
    assert result.returncode == 0, result.stderr
    print(result.stderr)
    return json.loads(result.stdout)


def salted(scene, trace, caches, *flags):
    return printed(cli("run", "-o", trace, "--salt", *flags, "--", *PROGRAM, scene, env=caches))


def launches_of(trace, *names, may_lose=()):
    """Once it is known that nothing else was lost."""
    print(*rows(trace, "select kernel_name[:60], reason from salt_refusals"), sep="\n")
    lost = rows(trace, "select reason, count, detail from losses")
    assert [loss for loss in lost if loss[0] not in may_lose] == []
    return rows(trace, LAUNCHES.format(names=", ".join(map(repr, names))))


def test_results_are_the_same_in_every_bit_and_every_block_is_there(tmp_path, caches):
    digests = printed(execute(*PROGRAM, "levels", tmp_path / "trace", env=caches))
    assert digests["timing"] == digests["none"]
    assert digests["trace"] == digests["none"]
    launches = launches_of(tmp_path / "trace", *digests["none"])
    assert [name for name, *_ in launches] == [*digests["none"]] * 2
    assert [launch for launch in launches if launch[1] != launch[3]] == []


@pytest.mark.parametrize(
    ("level", "marks"),
    [
        ("timing", {"slow_loop": "# The slow loop.", "imbalance": "# The slow loop."}),
        ("trace", {"uncoalesced": "# The strided load."}),
    ],
)
def test_planted_faults_are_named_with_their_lines(tmp_path, caches, level, marks):
    trace = tmp_path / "trace"
    salted("planted", trace, caches, level, "--kernels", "planted")
    launches_of(trace, "planted")
    print(cli_here("inspect", trace, "planted").stdout)
    report = json.loads(cli_here("inspect", trace, "planted", "--json").stdout)
    lines = SOURCE.read_text().splitlines()
    places = {each["finding"]: (each["file"], each["line"]) for each in report["located"]}
    for finding, mark in marks.items():
        [line] = [number for number, text in enumerate(lines, 1) if mark in text]
        assert places.get(finding) == (str(SOURCE), line), finding
    [(cost,)] = rows(trace, "select cost from salt_costs")
    assert cost is not None, rows(trace, "select * from salt_costs")


@pytest.mark.parametrize("level", ["timing", "trace"])
def test_two_streams_and_a_graph_keep_their_salt_apart(tmp_path, caches, level):
    trace = tmp_path / "trace"
    salted("concurrent", trace, caches, level, "--launches", "all")
    launches = launches_of(trace, "planted", may_lose=["salt_lost"])
    expected = [("planted", blocks, blocks > 5) for blocks in (3, 5, 7, 9)]
    assert sorted(launch[:3] for launch in launches) == sorted(expected * 10)
    # A graph and a stream that run one module at once can take its port from each other.
    whole = [blocks for _, blocks, _, read in launches if read == blocks]
    without = [blocks for _, blocks, _, read in launches if read == 0]
    assert (len(whole) + len(without), set(whole)) == (40, {3, 5, 7, 9})
    assert len(without) == losses(trace).get("salt_lost", 0) < 20
    # Block 0 takes nearly all of a kernel's time, and that grows with the grid.
    query = """select grid_x, kernels.duration_ns, salt.duration_ns
               from kernels join salt using (kernel_id) where salt.kind = 'block' and block = 0"""
    strays = [row for row in rows(trace, query) if not -1000 < row[1] - row[2] < 15_000]
    assert strays == []


def test_compiled_models_are_salted_from_cold_and_warm_caches_which_stay_clean(tmp_path, caches):
    caches = caches | {"TORCHINDUCTOR_COMPILE_THREADS": 2}
    results = []
    for level in ("timing", "trace"):
        trace = tmp_path / level
        results.append(salted("compiled", trace, caches, level, "--launches", "all", "--torch"))
        launches = launches_of(trace, "softmax", "softmax_0", may_lose=["no_attribution"])
        whole = {(name, in_graph) for name, blocks, in_graph, read in launches if blocks == read}
        names = {name for name, *_ in launches}
        assert len(names) >= 3, names
        assert whole == {(name, in_graph) for name in names for in_graph in (False, True)}
    assert results == [printed(execute(*PROGRAM, "compiled", env=caches))] * 2
    theirs = [caches["TRITON_CACHE_DIR"], caches["TORCHINDUCTOR_CACHE_DIR"]]
    files = [path for folder in theirs for path in folder.rglob("*") if path.is_file()]
    assert any(path.suffix == ".cubin" for path in files)
    assert [path for path in files if b"wf_salt" in path.read_bytes()] == []
