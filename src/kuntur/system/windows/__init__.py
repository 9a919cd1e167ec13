"""Windows's side of `system.native`."""
