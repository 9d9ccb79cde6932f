"""The SQL views, each on a tiny trace."""

import pytest

import warpforge
from tests.driving import rows
from tests.synthetic import gpu_kernel, new_writer
from warpforge._store.short_names import short_name


def test_busy_time_is_a_union_and_leaves_the_cpu_out(tmp_path):
    writer = new_writer(tmp_path)
    for start, end in [(100, 200), (120, 130), (150, 250), (400, 450)]:
        gpu_kernel(writer, "k", start, end)
    writer.emit("copy", copy=1, start=440, end=500)
    gpu_kernel(writer, "other", 100, 110, device=1)
    gpu_kernel(writer, "matmul", 1, 9000, device=2, backend="cpu", timing="host")
    writer.close("exited", 0)
    query = "select device, duration_ns, busy_ns, idle_ns from gpu_busy order by 1"
    assert rows(tmp_path, query) == [(0, 400, 250, 150), (1, 10, 10, 0)]


def test_a_span_includes_the_work_of_spans_inside_it_once(tmp_path):
    writer = new_writer(tmp_path)
    outer = writer.span_begin(0, b"step", None, None)
    again = writer.span_begin(outer, b"step", None, None)
    inner = writer.span_begin(again, b"layer", None, None)
    writer.span_begin(0, b"idle", None, None)
    gpu_kernel(writer, "k", 10, 30, span=3)
    gpu_kernel(writer, "k", 10, 13, span=1)
    gpu_kernel(writer, "matmul", 10, 500, span=3, backend="cpu")
    for token in (inner, again, outer):
        writer.span_end(token, 0, None)
    writer.close("exited", 0)
    query = "select name, spans, open_spans, kernels, gpu_ns from span_totals order by 1"
    assert rows(tmp_path, query) == [
        ("idle", 1, 1, 0, None),
        ("layer", 1, 0, 2, 20),
        ("step", 2, 0, 3, 23),
    ]


def test_a_trace_with_no_writer_has_every_table_and_view(tmp_path):
    new_writer(tmp_path).close("exited", 0)
    with warpforge.open(tmp_path) as trace:
        assert trace.table("kernels").num_rows == trace.table("gpu_busy").num_rows == 0
        assert trace.sql("select ? + 1 as two", [1]).to_pylist() == [{"two": 2}]
        with pytest.raises(warpforge.WarpForgeError, match="no table 'kernel': there are kernels"):
            trace.table("kernel")


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("nvjet_sm90_tst_256x128", "nvjet_sm90_tst_256x128"),
        ("saxpy(float*, int)", "saxpy"),
        ("void at::native::(anonymous namespace)::gelu<float, (bool)1>(int)", "gelu"),
        ("std::enable_if<!T7, void>::type internal::gemvx::kernel<int, 7>(Params<int>)", "kernel"),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::AUnaryFunctor<float, "
            "at::native::binary_internal::MulFunctor<float> >, std::array<char*, 2ul> >(int)",
            "vectorized_elementwise_kernel<MulFunctor>",
        ),
        ("void cutlass::Kernel2<cutlass_80_simt_sgemm>(Params)", "Kernel2<cutlass_80_simt_sgemm>"),
        ("(odd)", "(odd)"),
        ("", ""),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short
