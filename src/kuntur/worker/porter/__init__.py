"""A worker's lane: fills, sends and empties sandboxes, with the job's rights and not the worker's."""
