"""DAG files: from text to a checked graph of nodes."""
