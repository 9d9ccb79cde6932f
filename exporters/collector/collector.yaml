receivers:
  otlp:
    protocols:
      # Every address of the container. compose.yaml publishes them on loopback only.
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

exporters:
  otlp_grpc/jaeger:
    endpoint: jaeger:4317
    tls:
      insecure: true
    timeout: 30s
    # A full queue makes the sender wait, and WarpForge's journal holds the rest of the burst.
    sending_queue:
      queue_size: 256 # Requests, of about 1 MB at most.
      num_consumers: 4
      block_on_overflow: true
    retry_on_failure:
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0s # No limit.

  # Jaeger takes only spans. This logs a count of the rest: put your own back end in its place.
  debug:
    verbosity: basic

service:
  # No batch processor: requests come batched, and it would confirm them before they are queued.
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_grpc/jaeger]
    metrics:
      receivers: [otlp]
      exporters: [debug]
    logs:
      receivers: [otlp]
      exporters: [debug]
