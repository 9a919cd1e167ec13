"""Internal: the dashboard, a process that turns the scheduler's answers into pages."""
