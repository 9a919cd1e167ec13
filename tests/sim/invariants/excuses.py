"""Whether something befell a run that Kuntur does not promise to ride out."""

# Troubles closer together than this count as one outage, since a worker needs time to call again.
RECOVERY_SECONDS = 6.0


def was_cut_off(world, run):
    lease = world.plan.lease
    since = run.began - lease
    start = end = -RECOVERY_SECONDS
    for begins, ends in sorted(run.host.troubles + world.troubles):
        if begins > end + RECOVERY_SECONDS:
            start = begins
        end = max(end, min(ends, world.now))
        if end > since and end - start > lease / 2:
            return True
    return False


def may_be_lost(world, run):
    never_arrived = run.sandbox is None and (run.host.troubles or run.host.typed_until > 0)
    return run.id in world.excuses or was_cut_off(world, run) or never_arrived


def is_excused(world, run):
    """What befalls one node befalls its gang."""
    return any(may_be_lost(world, each) for each in run.start)


def where(process):
    return f"run {process.run} of {process.part.name} on {process.host.name}"
