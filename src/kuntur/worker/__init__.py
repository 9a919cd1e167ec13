"""Internal: the worker, which runs jobs on one machine for a scheduler."""
