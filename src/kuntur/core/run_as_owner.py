"""Keeps a job that has `run_as_owner` off the machines that would run it as somebody else."""

from kuntur.protocol.jobs import Ad

# Part of every machine's Requirements. Only in a multi-user pool can a worker act as another account.
# The `&&` makes a truth value of a number.
AS_OWNER = (
    "((TARGET.RunAsOwner && true) =!= true || MY.SwitchesAccounts =?= true "
    "|| TARGET.Owner == MY.WorkerAccount)"
)


def in_pool(ad: Ad, *, is_multi_user: bool) -> Ad:
    """A worker writes its ad before it knows which kind of pool it joins."""
    return ad | {"SwitchesAccounts": "true"} if is_multi_user else ad
