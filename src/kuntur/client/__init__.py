"""Internal: the client side of the HTTP API. The commands reach a pool only through this."""
