"""What a running recording is doing now, for `warpforge top`. Nothing here writes."""
