"""Learning from logged experience, and judging a policy by it."""
