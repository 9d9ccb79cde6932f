"""Where encoded OTLP requests go, and getting them there."""
