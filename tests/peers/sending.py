"""A courier with a small request to send, for the tests of delivery."""

import contextlib
import os
import traceback
from unittest import mock

import pytest

from tests.peers.decoding import REQUESTS
from warpforge._exporters.otlp.transport.courier import Courier, Undelivered
from warpforge._exporters.otlp.transport.settings import Signal, destinations

HTTP, GRPC = "http/protobuf", "grpc"


def body(signal="traces", name="one"):
    request = REQUESTS[signal]()
    if signal == "traces":
        request.resource_spans.add().scope_spans.add().spans.add(name=name)
    elif signal == "metrics":
        request.resource_metrics.add().scope_metrics.add().metrics.add(name=name)
    else:
        request.resource_logs.add().scope_logs.add().log_records.add().body.string_value = name
    return request.SerializeToString()


class Sender(contextlib.ExitStack):
    """`options` are OTEL_EXPORTER_OTLP_* by their last words. No other variable is seen."""

    def __init__(self, url, protocol, patience_s=60, environment=(), **options):
        super().__init__()
        variables = {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in options.items()}
        with mock.patch.dict(os.environ, variables | dict(environment), clear=True):
            self.destinations = destinations(url, protocol)
        self.patience_s, self.troubles = patience_s, []
        self.on_trouble = lambda: None
        courier = Courier(self.destinations, lambda: self.patience_s, self._hear)
        self._courier = self.enter_context(courier)

    def _hear(self, reason):
        self.troubles.append(reason)
        self.on_trouble()

    def send(self, signal="traces", name="one"):
        return self._courier.send(Signal(signal), body(signal, name))

    def failure(self, kind=Undelivered, **request):
        """Sends, and gives the reason why that failed. `shown` is all that a user could see."""
        with pytest.raises(Undelivered) as caught:
            self.send(**request)
        assert type(caught.value) is kind
        assert str(caught.value).isprintable()
        self.shown = "".join(traceback.format_exception(caught.value) + self.troubles)
        return str(caught.value)
