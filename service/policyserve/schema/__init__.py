"""Plain data: spaces, what users ask for, and what the API answers."""
