"""The HTTP API. It imports neither torch nor gymnasium."""
