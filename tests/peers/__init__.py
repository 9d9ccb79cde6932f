"""What the OTLP tests talk to: the real peers of `make peers`, and the receiver double's parts."""
