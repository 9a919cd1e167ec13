"""Windows's side of `worker.native`."""
