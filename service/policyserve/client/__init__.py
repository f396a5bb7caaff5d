"""The Python client. It uses the public HTTP API and nothing else of the server."""
