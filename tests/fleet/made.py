"""Small fleets: made-up runs whose ids all collide, and the stored captures."""

from unittest import mock

import warpforge
from tests.store.test_stored_traces import FIXTURES, unpacked
from tests.synthetic import gpu_kernel
from warpforge._journal import host
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder


def make_run(path, commit=None, hosts=("a",), duration_ns=10, variables=(), close=True):
    """Each host is a rank, with a span around three kernels. A later rank's take 1 ns more."""
    trace, writers = TraceFolder(path), []
    trace.create(overwrite=False, overwrite_hint="")
    for rank, name in enumerate(hosts):
        git = [f"git_commit={commit}", "git_branch=main"] if commit and not rank else []
        facts = host.zero_terminated([*git, f"RANK={rank}", *variables])
        with (
            mock.patch.object(host, "host_name", return_value=name),
            mock.patch.object(host, "kept_variables", return_value=b""),
        ):
            writer = FileWriter(trace, "program", ["train"], facts)
        span = writer.span_begin(0, b"step", None, None)
        for _ in range(3):
            start = host.now()
            gpu_kernel(writer, "gemm", start, start + duration_ns + rank, device=rank)
        writer.span_end(span, 0, None)
        if close:
            writer.close("exited", 0)
        writers.append(writer)
    return writers


def make_three(folder):
    make_run(folder / "one", "12e4", ["a"], 10)
    make_run(folder / "night/two", "12e4", ["a", "b"], 20)
    make_run(folder / "night/deep/three", "0099", ["c"], 40)
    warpforge.open_fleet(folder).close()


def unpack_captures(folder, names):
    for name in names:
        unpacked(FIXTURES / f"format-1/{name}.tar.gz", folder / name)
    return folder


def tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def answer(folder, query, **options):
    with warpforge.open_fleet(folder, **options) as fleet:
        return tuples(fleet.sql(query))


def damage(path):
    content = bytearray(path.read_bytes())
    content[20] ^= 1
    path.write_bytes(content)
