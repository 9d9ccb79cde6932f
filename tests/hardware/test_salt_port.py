"""What the collector's salt assumes of the driver and CUPTI, and then the collector on them."""

import ctypes
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import warpforge
from tests.driving import cli, execute, rows, value
from tests.hardware.conftest import PROGRAMS

pytestmark = pytest.mark.nvidia


def build(folder, architecture, *linking):
    nvcc = shutil.which("nvcc", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if not nvcc:
        pytest.skip("needs nvcc")
    homes = [Path(nvcc).resolve().parent.parent, Path("/usr/local/cuda")]
    homes += [home / "extras/CUPTI" for home in homes]
    homes += [Path(entry, "nvidia/cu13") for entry in sys.path]
    headers = [home / "include" for home in homes if (home / "include/cupti.h").exists()]
    libraries = [path for home in homes for path in sorted(home.glob("lib*/libcupti.so.1*"))]
    if not (headers and libraries):
        pytest.skip("needs CUPTI and its headers")
    flags = [f"-arch={architecture}", f"-I{warpforge.include_dir()}", f"-I{headers[0]}", *linking]
    flags += ["-DWF_SALT=1", "-Xlinker", f"{libraries[0]},-rpath,{libraries[0].parent}"]
    result = execute(nvcc, PROGRAMS / "salt_port.cu", *flags, "-o", folder / "salt_port")
    assert result.returncode == 0, result.stderr
    return folder / "salt_port"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    ctypes.CDLL("libcuda.so.1")
    driver = re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]
    return build(tmp_path_factory.mktemp("nvcc"), "native", "-Xlinker", driver)


@pytest.fixture(scope="module")
def answers(program):
    """Kernels 0 to 2 are on a stream, and 3 to 8 are three replays of two nodes.

    9 is not armed, nor is 10, which is in a second graph.
    """
    result = execute(program)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    found = json.loads(result.stdout)
    found["records"].sort(key=lambda record: record["start"])
    return found


def column(rows, name):
    return [row[name] for row in rows]


def test_a_port_is_found_from_a_kernel_and_from_a_function(answers):
    assert column(answers["launches"][:3], "found") == [1, 1, 1], answers
    # The collector takes only these two errors to mean that the handle is a CUkernel.
    errors = {
        row.get("cuFuncGetModule") or row["cuFuncGetAttribute"] for row in answers["launches"][:3]
    }
    assert errors <= {0, 1, 400}, answers
    assert column(answers["launches"], "same_context") == [1] * 6, answers
    assert answers["modules_with_port"], answers


def test_a_write_to_a_port_is_seen_by_the_next_kernel_and_graph(answers):
    expected = [101, 102, 103, 104, 104, 105, 105, 106, 106, 0, 0]
    assert column(answers["sights"], "port") == expected, answers


def test_a_kernel_has_the_correlation_id_of_its_launch_or_of_our_write(answers):
    launches = answers["launches"][:3] + [row for row in answers["launches"][3:] for _ in range(2)]
    for launch, record in zip(launches, answers["records"][:9], strict=True):
        assert record["correlation"] in (launch["correlation"], launch["own_correlation"]), answers


def test_cupti_gives_the_grid_id_of_a_launch(answers):
    """Without this, only a module that is used from one stream gives salt."""
    cupti, own = (column(answers[side], "grid_id") for side in ("records", "sights"))
    assert cupti[:3] + cupti[9:10] == own[:3] + own[9:10], answers


def test_graphs_and_launches_on_streams_share_no_grid_id(answers):
    """Or one could fill the directory of another that runs beside it, unnoticed."""
    own = column(answers["sights"], "grid_id")
    assert not set(own[3:9]) & set(own[:3] + own[9:]), answers
    assert own[10] not in own[:10], answers


def test_the_nodes_of_one_replay_have_different_grid_ids(answers):
    """The collector needs no more than that. The rest is printed, for `pytest -rP`."""
    cupti, own = (column(answers[side], "grid_id")[3:9] for side in ("records", "sights"))
    print(f"CUPTI has the nodes' ids: {cupti == own}; replays repeat them: {own[:2] == own[2:4]}")
    assert all(own[at] != own[at + 1] for at in (0, 2, 4)), answers


def test_the_arena_can_be_kept_apart_and_checked(answers):
    expected = {"knows_own_stream": 1, "buffer_ids_differ": 1, "wild_copy": 1, "after_wild_copy": 0}
    assert {name: answers[name] for name in expected} == expected


def test_streams_graphs_and_a_reset_keep_their_salt_apart(program, tmp_path):
    trace = tmp_path / "t"
    result = cli("run", "-o", trace, "--", program, "marked")
    assert (result.returncode, result.stdout) == (0, "0\n"), result.stderr
    lost = rows(trace, "select reason, count, detail from losses")
    spins = rows(
        trace,
        """select grid_x, count(distinct kernel_id), min(cycles_1), median(cycles_1),
            bool_and(salt.duration_ns < kernels.duration_ns + 1000)
        from salt join kernels using (kernel_id) group by 1""",
    )
    said = f"(blocks, launches, least and median cycles, fits): {spins}; losses: {lost}"
    # Not the most, as a kernel's clock runs on while another process has the GPU.
    for n, _, least, median, fits in spins:
        assert 10000 * n <= least <= median < 10000 * n + 9000, said
        assert fits, said
    launches = {blocks: count for blocks, count, *_ in spins}
    concurrent = launches.pop(20, 0) + launches.pop(30, 0)
    assert launches == {1: 1, 2: 1, 3: 3, 4: 3, 5: 1, 6: 3}, said
    assert concurrent >= 36, said
    assert sum(count for _, count, _ in lost) == 40 - concurrent, said
    assert value(trace, "select count(*) from copies") == 0
    assert value(trace, "select count(*) from api_calls where name like '%Async%'") == 0
