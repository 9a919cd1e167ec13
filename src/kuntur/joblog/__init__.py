"""The job event log as text: `render` writes it and `reader` follows it."""
