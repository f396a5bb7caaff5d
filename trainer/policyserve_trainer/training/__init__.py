"""One training run, from a request to its last version. It knows no database."""
