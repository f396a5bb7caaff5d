"""Uploading a table of steps. Only `columns` is imported before one is, because the rest needs DuckDB."""
