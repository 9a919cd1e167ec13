"""Decides under which account a run executes."""

import grp
import os
import zlib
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
# The next number means "leave the uid as it is".
UID_MAX = (1 << 32) - 2


class Tenants:
    """`folders` are ours, and lead down to the sandboxes."""

    def __init__(self, settings: Settings, worker_key: int, folders: list[str]) -> None:
        self._own_home = accounts.home_of(os.geteuid()) or os.environ.get("HOME")
        self._uid_domain = settings.uid_domain
        self._first_uid = (
            settings.first_slot_uid or SLOT_UIDS_FIRST + worker_key % SLOT_UID_RANGES * SLOT_UIDS_EACH
        )
        # It pulls container images, and is never a job's.
        self.puller = Account(last_uid := self._first_uid + SLOT_UIDS_EACH - 1, last_uid)
        self._folders = folders
        self._last_owners: dict[int, str] = {}

    def obstacle(self) -> str:
        """Why we could not run jobs under other accounts, if we could not."""
        if os.geteuid() != 0:
            return "it does not run as root. Start it as root."
        if self._first_uid + SLOT_UIDS_EACH - 1 > UID_MAX:
            return f"KUNTUR_FIRST_SLOT_UID is too large. Set it to {UID_MAX - SLOT_UIDS_EACH + 1} at most."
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
        uid = self._slot_uid(order.owner, others)
        return Place(path, path, Account(uid, uid))

    def _slot_uid(self, owner: str, others: Iterable[Sandbox]) -> int:
        """Keeps a uid to one owner while it can: a job may leave files in /tmp, or a setuid program."""
        # A uid is free only once the last sandbox that it owned is gone.
        taken = {other.place.account.uid: other.order.owner for other in others if other.place.account}
        self._last_owners |= taken
        # Starting from the owner's name makes it likely that a restarted worker chooses as before.
        start = zlib.crc32(values.raw(owner))
        for must_be_own in (True, False):
            for step in range(SLOT_UIDS_EACH):
                uid = self._first_uid + (start + step) % SLOT_UIDS_EACH
                if uid in taken or (must_be_own and self._last_owners.get(uid, owner) != owner):
                    continue
                if uid != self.puller.uid and not _has_name(uid):
                    self._last_owners[uid] = owner
                    return uid
        raise KunturError(f"no slot uid from {self._first_uid} on is free. Change KUNTUR_FIRST_SLOT_UID")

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


def _has_name(number: int) -> bool:
    """A slot account has the same number as its uid and its gid, and must get nobody's rights by either."""
    try:
        grp.getgrgid(number)
    except KeyError:
        return accounts.home_of(number) is not None
    return True
