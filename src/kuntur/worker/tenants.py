"""Decides under which account a run executes."""

import os
from collections.abc import Iterable

from kuntur.core.program import Place
from kuntur.protocol.link import Start
from kuntur.system import accounts
from kuntur.worker.sandboxes import Sandbox


class Tenants:
    def __init__(self) -> None:
        self._own_home = accounts.home_of(os.geteuid()) or os.environ.get("HOME")

    def place_for(self, order: Start, path: bytes, others: Iterable[Sandbox]) -> Place:
        return Place(path, os.fsencode(self._own_home or path), None)
