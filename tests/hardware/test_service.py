"""The example web service on a real GPU, exported live."""

import importlib.util

import pytest

from tests.doubles.otlp_receiver_double import ReceiverDouble
from tests.driving import losses
from tests.otlp.sending import duration, the
from tests.otlp.test_application import slow_request_of_the_example

pytestmark = [
    pytest.mark.nvidia,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch"),
]


def test_the_slow_request_opens_down_to_its_attention_kernel(tmp_path):
    with ReceiverDouble() as receiver:
        spans, kernel = slow_request_of_the_example(tmp_path / "t", receiver)
    assert "flash_fwd" in kernel["name"]
    assert kernel["attributes"]["hw.type"] == "gpu"
    assert kernel["attributes"]["warpforge.shared"]
    assert (
        duration(the(spans, "GET /generate")) / 2 < duration(kernel) < duration(the(spans, "batch"))
    )
    assert losses(tmp_path / "t") == {}
