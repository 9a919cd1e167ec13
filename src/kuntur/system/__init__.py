"""Internal: thin wrappers round the operating system that several processes share."""
