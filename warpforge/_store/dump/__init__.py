"""Copies the last seconds of a trace, live or not, into a finished trace of their own."""
