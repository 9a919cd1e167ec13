"""Internal: every decision, with no I/O, clock or randomness, so that a simulator can drive it."""
