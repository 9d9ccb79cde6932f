"""Backends: operations that run on a device and record themselves."""
