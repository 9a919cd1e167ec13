"""Waits that last a lease, on probes too costly to repeat fifty times a second."""

import time

from tests.support.pools import until

# Far more than a lease, or than a worker's patience with its keeper. Far less than the default lease.
PATIENCE = 120


def eventually(probe, what, deadline=PATIENCE):
    return until(lambda: probe() or time.sleep(0.2), what, deadline)
