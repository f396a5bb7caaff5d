"""From a query's body to its reply."""
