"""The background trainer: it claims jobs from the registry, trains them and registers their policies."""
