"""Alembic migrations of the registry. `Database.migrate` runs them."""
