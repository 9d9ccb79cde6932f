# An OpenTelemetry Collector that hands spans to Jaeger, whose UI is at http://localhost:16686.
# Neither asks for credentials, so their ports are open to this machine only.
name: warpforge

services:
  collector:
    image: otel/opentelemetry-collector:0.144.0
    command: ["--config=/etc/warpforge/collector.yaml"]
    volumes:
      - ./collector.yaml:/etc/warpforge/collector.yaml:ro
    ports:
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP
    depends_on: [jaeger]

  # It keeps spans in memory, until it stops.
  jaeger:
    image: jaegertracing/jaeger:2.14.1
    ports:
      - 127.0.0.1:16686:16686
