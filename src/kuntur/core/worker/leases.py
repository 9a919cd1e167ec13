"""When a worker must have ended a run."""

CLOCK_DRIFT_MAX = 0.01
KILL_MARGIN_SECONDS = 2.0


def lease_deadline(renewal_sent: float, lease: float) -> float:
    # Count from when we sent the renewal, not from its reply. The scheduler counts from receipt, so a
    # slow reply would push our deadline past its own, and this copy would overlap with the next.
    return renewal_sent + lease * (1 - CLOCK_DRIFT_MAX) - KILL_MARGIN_SECONDS
