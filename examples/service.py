"""A web service whose worker process answers many requests with one batch. Run it with

    pip install opentelemetry-exporter-otlp-proto-http
    export OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318
    warpforge run --otlp env -- python examples/service.py

It sends itself some requests, one of them with a far longer prompt, and prints that one's trace id.
With no GPU, the model is two matrix products on the CPU.
"""

import contextlib
import importlib.util
import itertools
import multiprocessing
import queue
import threading
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.queues import Queue

import numpy as np
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import warpforge

REQUESTS, CLIENTS, BATCH, TOKENS, LONG_TOKENS = 120, 6, 4, 256, 32_768


def load_model() -> Callable[[int, int], object]:
    """Gives a function of a batch's size and its longest prompt."""
    if importlib.util.find_spec("torch"):
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel

        if torch.cuda.is_available():
            options = {"device": "cuda", "dtype": torch.bfloat16}
            layer = torch.nn.TransformerEncoderLayer(1024, 8, 4096, 0, batch_first=True, **options)

            def on_gpu(size: int, tokens: int) -> object:
                with torch.no_grad(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
                    return layer(torch.randn(size, tokens, 1024, **options)).mean().item()

            return on_gpu
    cpu = warpforge.backend("cpu")

    def on_cpu(size: int, tokens: int) -> object:
        prompts = np.ones((tokens // 8, 64 * size))
        return cpu.matmul(cpu.matmul(prompts, prompts.T), prompts)

    return on_cpu


def worker(inbox: Queue, outbox: Queue) -> None:
    model = load_model()
    with warpforge.span("warm up"):
        for size, tokens in itertools.product(range(BATCH, 0, -1), (LONG_TOKENS, TOKENS)):
            model(size, tokens)
    outbox.put("ready")
    while first := inbox.get():
        batch = [first]
        with contextlib.suppress(queue.Empty):
            while len(batch) < BATCH:
                batch.append(inbox.get(timeout=0.001))
        tokens, _, longest = max(batch)
        carriers = [carrier for _, _, carrier in batch]
        with warpforge.span("batch", tokens=tokens).child_of(longest).linked_to(carriers):
            model(len(batch), tokens)
        for _, number, _ in batch:
            outbox.put(number)
    outbox.put(None)


def serve(inbox: Queue, outbox: Queue) -> ThreadingHTTPServer:
    provider = TracerProvider(resource=Resource.create({"service.name": "frontend"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    provider.add_span_processor(warpforge.SpanProcessor())
    tracer, numbers = provider.get_tracer("frontend"), itertools.count()
    waiting: dict[int, Future[None]] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            tokens, carrier = int(self.path.rpartition("=")[2]), {}
            with tracer.start_as_current_span(
                "GET /generate", kind=trace.SpanKind.SERVER, attributes={"tokens": tokens}
            ) as request:
                propagate.inject(carrier)
                answer = waiting[number := next(numbers)] = Future()
                inbox.put((tokens, number, carrier))
                answer.result()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"%032x" % request.get_span_context().trace_id)

        def log_message(self, *arguments: object) -> None:
            pass

    def hand_out_answers() -> None:
        for number in iter(outbox.get, None):
            waiting.pop(number).set_result(None)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
    server.request_queue_size = 4 * CLIENTS
    server.server_bind()
    server.server_activate()
    for job in (server.serve_forever, hand_out_answers):
        threading.Thread(target=job, daemon=True).start()
    return server


def main() -> None:
    context = multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    process = context.Process(target=worker, args=(inbox, outbox), daemon=True)
    process.start()
    outbox.get(timeout=120)
    url = f"http://127.0.0.1:{serve(inbox, outbox).server_port}/generate"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(tokens: int) -> tuple[float, str]:
        start = time.perf_counter()
        with opener.open(f"{url}?tokens={tokens}") as response:
            return time.perf_counter() - start, response.read().decode()

    prompts = [LONG_TOKENS if number == REQUESTS // 2 else TOKENS for number in range(REQUESTS)]
    with ThreadPoolExecutor(CLIENTS) as clients:
        answers = list(clients.map(ask, prompts))
    inbox.put(None)
    process.join()
    seconds, trace_id = answers[REQUESTS // 2]
    print(f"The median request took {sorted(answers)[REQUESTS // 2][0] * 1e3:.1f} ms.")
    print(f"The long one took {seconds * 1e3:.1f} ms. Its trace is {trace_id}")


if __name__ == "__main__":
    main()
