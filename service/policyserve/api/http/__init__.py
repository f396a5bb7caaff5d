"""From a socket to a route: connections, access, and the fast path for small queries."""
