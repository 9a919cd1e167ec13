"""Shows and changes submitters' accounts, in HTCondor's terms."""

from collections.abc import Iterator
from itertools import islice

from kuntur.classad.engine import value_text
from kuntur.core.job import Scalar
from kuntur.core.matching.accounts import BEST_PRIORITY, Account
from kuntur.core.matching.groups import HEAD_LINE, NAME_LENGTH_MAX
from kuntur.core.matching.market import Market
from kuntur.core.matching.quotas import Quota
from kuntur.core.state import State
from kuntur.errors import KunturError
from kuntur.protocol.jobs import Ad
from kuntur.protocol.shares import EditShare, ShareEdited, Shares

GROUPS_COUNTED_MAX = 10_000

_LEAST = {"setfactor": 1.0, "setprio": BEST_PRIORITY, "setaccum": 0.0, "setbegin": 0.0, "setlast": 0.0}


def _domain(state: State) -> str:
    """What the `User` attribute of jobs ends in."""
    return "@" + state.settings.name.rpartition("@")[2]


def shares(state: State) -> Shares:
    market, wall = state.matchmaker.market, state.now.wall
    waiting = _waiting(market)
    accounts = sorted({*filter(_is_known, market.accounts), *waiting}, key=lambda account: account.name)
    for account in accounts:
        account.advance(wall)
    quotas = market.accounts.quotas
    ads = [_group_ad(group, accounts, waiting) for group in (quotas.root, *quotas.groups.values())]
    ads += (_submitter_ad(account, _domain(state), waiting.get(account, 0)) for account in accounts)
    return Shares(int(wall), [_spelt(ad | {"MyType": "Accounting", "LastUpdate": int(wall)}) for ad in ads])


def _is_known(account: Account) -> bool:
    share = account.share
    is_edited = share.factor or share.ceiling is not None or share.usage > BEST_PRIORITY
    return bool(share.first_used or share.cpu_seconds or account.in_use or is_edited)


def _waiting(market: Market) -> dict[Account, int]:
    """The CPUs that each submitter's idle jobs ask for."""
    cpus: dict[Account, int] = {}
    for group in islice(market.backlog.groups.values(), GROUPS_COUNTED_MAX):
        if group.submitter != HEAD_LINE and (jobs := market.backlog.count(group, 1 << 62)):
            account = market.accounts[group.submitter]
            cpus[account] = cpus.get(account, 0) + jobs * group.least.cpus
    return cpus


def _usage(accounts: list[Account], idle: int) -> dict[str, Scalar]:
    in_use = sum(account.in_use for account in accounts)
    return {
        "ResourcesUsed": sum(account.runs for account in accounts),
        "WeightedResourcesUsed": float(in_use),
        "WeightedAccumulatedUsage": round(sum((account.share.cpu_seconds for account in accounts), 0.0), 3),
        "BeginUsageTime": min(filter(None, (account.share.first_used for account in accounts)), default=0),
        "LastUsageTime": max((account.share.last_used for account in accounts), default=0),
        "Requested": float(in_use + idle),
    }


def _submitter_ad(account: Account, domain: str, idle: int) -> dict[str, Scalar]:
    return _usage([account], idle) | {
        "Name": account.name + domain,
        "AccountingGroup": account.quota.rule.name,
        "IsAccountingGroup": False,
        "Priority": float(account.priority),
        "PriorityFactor": float(account.factor),
        "Ceiling": -1 if account.share.ceiling is None else account.share.ceiling,
    }


def _group_ad(group: Quota, accounts: list[Account], waiting: dict[Account, int]) -> dict[str, Scalar]:
    members = [account for account in accounts if account.quota is group.members]
    rule = group.rule
    return _usage(members, sum(waiting.get(account, 0) for account in members)) | {
        "Name": rule.name,
        "AccountingGroup": rule.name.rpartition(".")[0] or "<none>",
        "IsAccountingGroup": True,
        "ConfigQuota": float(rule.quota),
        "EffectiveQuota": float(group.members.cpus),
        "SubtreeQuota": float(group.cpus),
        "SurplusPolicy": "regroup" if rule.regroups else "byquota" if rule.accepts_surplus else "no",
    }


def _spelt(ad: dict[str, Scalar]) -> Ad:
    return {name: value_text(value) for name, value in ad.items()}


def edit(state: State, request: EditShare) -> ShareEdited:
    accounts, wall = state.matchmaker.market.accounts, state.now.wall
    if request.value < _LEAST.get(request.change, -1):
        raise KunturError(f"-{request.change} needs a value of {_LEAST[request.change]:g} or more.")
    chosen = list(_chosen(state, request))
    is_new = request.change != "resetall" and not _is_known(chosen[0])
    for account in chosen:
        account.advance(wall)
        state.matchmaker.market.gates.wake_caps(account)
        if request.change == "delete":
            accounts.delete(account, wall)
        else:
            _change(account, request, wall)
            account.advance(wall)
            accounts.save(account)
    return ShareEdited(is_new)


def _chosen(state: State, request: EditShare) -> Iterator[Account]:
    accounts = state.matchmaker.market.accounts
    name = request.submitter.removesuffix(_domain(state))
    if request.change == "resetall":
        yield from filter(_is_known, accounts)
    elif not name or name != name.strip() or len(name) > NAME_LENGTH_MAX:
        raise KunturError(f"{request.submitter!r} is not a submitter's name. Write USER or GROUP.USER.")
    elif "@" in name and name not in accounts:
        raise KunturError(f"This pool's submitters end in {_domain(state)}. Write {name.partition('@')[0]}.")
    elif name.lower() in accounts.quotas.groups and name not in accounts:
        raise KunturError(f"{name} is a group. Name one of its submitters, or set GROUP_PRIO_FACTOR_{name}.")
    elif request.change in ("resetusage", "delete") and not (name in accounts and _is_known(accounts[name])):
        raise KunturError(f"There is no submitter {name}. `kuntur userprio -allusers` lists them.")
    else:
        yield accounts[name]


def _change(account: Account, request: EditShare, wall: float) -> None:
    share, value = account.share, request.value
    match request.change:
        case "setfactor":
            share.factor = value
        case "setprio":
            share.usage = value
        case "setaccum":
            share.cpu_seconds = value
        case "setceiling":
            share.ceiling = None if value < 0 else int(value)
        case "setbegin":
            share.first_used = int(value)
        case "setlast":
            share.last_used = int(value)
        case _:
            share.cpu_seconds, share.first_used = 0.0, int(wall)
