"""The two algorithms and their parts. Nothing here knows a database, HTTP or Gymnasium."""
