"""Recording: spans, the native collector, and the launcher behind `warpforge run`."""
