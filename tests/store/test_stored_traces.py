"""Real H100 and SimX captures in each released format open, whole. Never edit a fixture: add one.

The import also holds a few made-up rows of AMD's and Intel's formats.
"""

import json
import tarfile

import pyarrow.parquet as pq
import pytest

import warpforge
from tests.driving import ROOT, cli, cli_here, losses, rows
from warpforge._journal.layout import TraceFolder
from warpforge._schema.events import FORMAT
from warpforge._schema.tables import PROJECTION
from warpforge._store.manifest import Manifest, known_slots

FIXTURES = ROOT / "tests/fixtures"


def unpacked(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    return folder


def without_a_holes_edge(tables):
    """A ring's first parts hold some of what its last expired segment said."""
    kept = {name: tables[name] for name in tables.keys() - {"api_calls", "steering", "window_work"}}
    return kept | {
        "kernels": tables["kernels"].drop_columns(["span_id", "span_source"]),
        "spans": tables["spans"].drop_columns("gpu_seen"),
        "windows": tables["windows"].drop_columns(["start_ns", "duration_ns"]),
    }


def test_there_is_a_fixture_of_every_format():
    assert all(any(FIXTURES.glob(f"format-{n}/*.tar.gz")) for n in range(1, FORMAT + 1))


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("*/*.tar.gz")), ids=lambda path: path.name)
def test_a_stored_trace_keeps_every_row_and_column(tmp_path, archive):
    trace = unpacked(archive, tmp_path)
    assert cli_here("verify", trace).returncode == 0
    folders = {part.parent for part in trace.glob("*/0*.parquet")}
    whole = {folder.name: pq.read_table(folder) for folder in folders}
    manifests = [json.loads(path.read_text()) for path in trace.glob("manifest/0*.json")]
    is_old = any(manifest["projection"] != PROJECTION for manifest in manifests)
    for rebuilt in (False, True):
        assert not rebuilt or cli_here("rebuild", trace).returncode == 0
        with warpforge.open(trace) as opened:
            assert opened.table("kernels").num_rows
            has_hole = (rebuilt or is_old) and "expired" in losses(trace)  # Opening rebuilds it.
            stored = without_a_holes_edge(whole) if has_hole else whole
            for name, table in stored.items():
                now = opened.table(name).select(table.column_names)
                assert sorted(now.to_pylist(), key=repr) == sorted(table.to_pylist(), key=repr)


def test_the_bare_journal_of_a_killed_run_points_at_the_kernel_that_was_running(tmp_path):
    trace = unpacked(FIXTURES / "format-1/killed.tar.gz", tmp_path)
    assert rows(trace, "select name, count(duration_ns) from kernels group by 1") == [
        ("brief()", 100)
    ]
    assert rows(trace, "select kernel_name from unconfirmed_launches") == [
        ("void spin<1>(long long)",)
    ]
    assert losses(trace) == {"abrupt_end": None, "unconfirmed_launches": 1}


def test_inspect_blames_neither_a_healthy_kernel_nor_the_slowness_of_trace_salt(tmp_path):
    trace = unpacked(FIXTURES / "format-1/salted.tar.gz", tmp_path)
    found = [
        json.loads(cli_here("inspect", trace, name, "--json").stdout) for name in ("2", "add", "5")
    ]
    assert [each["findings"] for each in found] == [[], [], ["uncoalesced"]]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("triton-timing", {"slow_loop": 12, "imbalance": 12, "tail": 7}),
        ("triton-trace", {"uncoalesced": 9}),
        ("header", {"uncoalesced": 18}),
    ],
)
def test_faults_in_users_kernels_on_an_h100_keep_their_lines(tmp_path, name, lines):
    trace = unpacked(FIXTURES / f"format-1/{name}.tar.gz", tmp_path)
    report = json.loads(cli_here("inspect", trace, "--json").stdout)
    assert {each["finding"]: each["line"] for each in report["located"]} == lines


def test_windows_holes_and_a_hang_on_an_h100_keep_their_meaning(tmp_path):
    sampled, ring, dump = (
        unpacked(FIXTURES / f"format-1/{name}.tar.gz", tmp_path / name)
        for name in ("windows", "ring", "dump")
    )
    whole_steps = """select distinct count(*) from kernels k join spans o using (span_id)
        join spans s on s.span_id = o.parent_id where s.gpu_seen = 'full' group by s.span_id"""
    assert rows(sampled, whole_steps) == [(80,)]
    assert rows(sampled, "select window_count, sampled_share from coverage") == [(7, 0.2)]
    assert (list(losses(ring)), losses(dump)) == (["expired"], {})
    assert rows(dump, "select span_name from unconfirmed_launches") == [("stuck",)]


def test_counters_and_device_samples_of_an_h100_keep_their_meaning(tmp_path):
    counted = unpacked(FIXTURES / "format-1/counted.tar.gz", tmp_path / "counted")
    [entry, graphed] = sorted(
        json.loads(cli("roofline", counted, "--json").stdout), key=lambda entry: entry["name"]
    )
    assert (entry["name"], entry["verdict"], entry["counted_launches"]) == (
        "increment",
        "latency",
        2,
    )
    assert (graphed["counted_launches"], losses(counted)) == (0, {"uncounted_launches": 5})
    watched = unpacked(FIXTURES / "format-1/watched.tar.gz", tmp_path / "watched")
    read = "select sum(value * duration_ns) / 1e9 from device_samples where name = 'dram_read'"
    assert rows(watched, read) == [(pytest.approx(1000 * 64 * 2**20, rel=0.1),)]


def test_samples_and_operators_of_an_h100_keep_their_lines(tmp_path):
    sampled = unpacked(FIXTURES / "format-1/sampled.tar.gz", tmp_path / "sampled")
    hottest = "select line, line_text from pc_samples group by all order by sum(samples) desc"
    line, text = rows(sampled, hottest)[0]
    assert (line, text.split()[-1]) == (24, "planted")
    attributed = unpacked(FIXTURES / "format-1/attributed.tar.gz", tmp_path / "attributed")
    origins = """select distinct {} from kernels k left join kernel_operators using (kernel_id)
                 where {} order by all"""
    assert rows(attributed, origins.format("phase, code", "k.name like 'triton%'")) == [
        (phase, "return torch.sin(product) * 2") for phase in ("backward", "forward")
    ]
    assert rows(attributed, origins.format("module", "k.graph_id is not null")) == [
        (f"Net{inner}",) for inner in ("", ".convolution", ".layers.0", ".layers.1")
    ]


@pytest.mark.parametrize("name", ["h100-training", "h100-sync"])
def test_a_shipped_trace_is_whole_and_needs_no_projecting(name):
    sample = TraceFolder(ROOT / "examples" / name)
    assert all(Manifest.load_usable(sample, slot).complete for slot in known_slots(sample))
    assert cli_here("verify", sample.path).returncode == 0
