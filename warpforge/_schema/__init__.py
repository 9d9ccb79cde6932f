"""Event layouts and table definitions, read from `schemas/`."""
