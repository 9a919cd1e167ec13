"""Works out who is calling."""

import os
import socket
import struct

from aiohttp import web

from kuntur.core.state import Caller
from kuntur.scheduler.http import Denied
from kuntur.system import accounts

LOCAL_WORKER = "local"


def _peer_uid(request: web.Request) -> int:
    connection = request.get_extra_info("socket")
    if connection is None:
        raise Denied("The connection has closed.")
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(uid)


class Gate:
    def __init__(self) -> None:
        self.owner = accounts.name_of(os.geteuid())

    def user(self, request: web.Request) -> Caller:
        if _peer_uid(request) not in (os.geteuid(), 0):
            raise Denied(f"This pool is {self.owner}'s own. Unset KUNTUR_HOME to use one of yours.")
        return Caller(self.owner, is_admin=True)

    def worker(self, request: web.Request) -> str:
        """The worker's identity."""
        self.user(request)
        return LOCAL_WORKER
