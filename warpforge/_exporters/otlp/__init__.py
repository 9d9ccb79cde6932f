"""Spans, metrics and logs to an OpenTelemetry collector, read from the journal."""
