"""Internal: the durable record of a pool."""
