"""The keeper: a small process with no network, which is the parent of every job."""
