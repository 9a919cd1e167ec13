"""Internal: what the courier and the worker share for moving files: streams and lanes."""
