"""Timeline files for Perfetto and Chrome."""
