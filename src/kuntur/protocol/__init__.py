"""Internal: the typed values that cross a process boundary or go into the store."""
