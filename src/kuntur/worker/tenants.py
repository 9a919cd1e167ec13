"""Decides under which account a run executes."""

import itertools
import os
from collections.abc import Iterable

from kuntur.classad.engine import TextScope
from kuntur.core import values
from kuntur.core.program import Place
from kuntur.errors import KunturError
from kuntur.protocol.keeper import Account
from kuntur.protocol.link import AccountKind, Start
from kuntur.settings import Settings
from kuntur.system import accounts
from kuntur.system.home import closed_ancestor, open_to_pass
from kuntur.worker.sandboxes import Sandbox

# A stretch of uids that Linux systems leave unused, shared out among the workers of one machine.
SLOT_UIDS_FIRST = 1_900_000_000
SLOT_UIDS_EACH = 10_000
SLOT_UID_RANGES = 20_000


class Tenants:
    """`folders` are ours, and lead down to the sandboxes."""

    def __init__(self, settings: Settings, worker_key: int, folders: list[str]) -> None:
        self._own_home = accounts.home_of(os.geteuid()) or os.environ.get("HOME")
        self._uid_domain = settings.uid_domain
        self._first_uid = (
            settings.first_slot_uid or SLOT_UIDS_FIRST + worker_key % SLOT_UID_RANGES * SLOT_UIDS_EACH
        )
        self._folders = folders

    def obstacle(self) -> str:
        """Why we could not run jobs under other accounts, if we could not."""
        if os.geteuid() != 0:
            return "it does not run as root. Start it as root."
        if closed := closed_ancestor(self._folders[0]):
            return f"they could not pass through {closed}. Put KUNTUR_HOME or EXECUTE under /var/lib."
        return ""

    def place_for(self, order: Start, path: bytes, others: Iterable[Sandbox]) -> Place:
        if order.account is AccountKind.WORKER:
            return Place(path, os.fsencode(self._own_home or path), None)
        for folder in self._folders:
            open_to_pass(folder)
        if order.account is AccountKind.OWNER:
            account = self._owners_account(order)
            return Place(path, os.fsencode(accounts.home_of(account.uid) or path), account)
        # A uid is free only once the last sandbox that it owned is gone.
        taken = {other.place.account.uid for other in others if other.place.account}
        uid = next(uid for uid in itertools.count(self._first_uid) if uid not in taken)
        return Place(path, path, Account(uid, uid))

    def _owners_account(self, order: Start) -> Account:
        domain = values.string(TextScope(order.ad), "uiddomain")
        account = accounts.look_up(order.owner)
        if domain.lower() != self._uid_domain.lower():
            problem = f"this machine's UID_DOMAIN is {self._uid_domain}, not {domain}"
        elif account is None:
            problem = "this machine has no such account"
        elif account.uid == 0:
            problem = "no job runs as root"
        else:
            return account
        raise KunturError(
            f"it is to run as {order.owner}, but {problem}. Submit it with run_as_owner = false"
        )
