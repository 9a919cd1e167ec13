"""Internal: queues DAGs and runs them. The decisions are in `core.dag`."""
