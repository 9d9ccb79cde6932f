"""The `warpforge` command. Each command parses, calls the library and prints."""
