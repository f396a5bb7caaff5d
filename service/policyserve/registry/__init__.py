"""The registry: jobs, models, versions and experience, on SQLite or PostgreSQL."""
