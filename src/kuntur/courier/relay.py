"""Carries a run's files between a worker's connection and the lanes that read or write them."""

import socket
from contextlib import ExitStack, suppress
from itertools import groupby

from msgspec import msgpack
from msgspec.structs import replace

from kuntur.core.files import Destinations, output_places
from kuntur.courier.routing import Router
from kuntur.protocol.courier import Cargo, Discard, FilePlan, Input, Manifest, Rename
from kuntur.protocol.link import Hold, HoldCode
from kuntur.protocol.transfer import (
    FILES_MAX,
    Done,
    Failed,
    File,
    Folder,
    Item,
    ReadInputs,
    WriteOutputs,
    Written,
)
from kuntur.system.wire import Broken, Wire
from kuntur.transfer.stream import ITEMS

# A run's manifest has each path twice, and must fit in the scheduler's memory and in one stored record.
PATHS_BYTES_MAX = 128 << 20

_answers: msgpack.Decoder[Written | Failed] = msgpack.Decoder(Written | Failed)


def send_inputs(worker: Wire, router: Router, owner: str, plan: FilePlan, cargo: Cargo) -> None:
    """One stream, whichever mounts the files are on. The checks come first, since they are cheap."""
    steps: list[bytes | Input] = [*(output_places(plan) if cargo is Cargo.FILES else ()), *plan.inputs]
    for mount, same in groupby(
        steps, lambda step: router.mount(step.source if isinstance(step, Input) else step)
    ):
        here = list(same)
        with router.call(owner, mount) as lane:
            inputs = [step for step in here if isinstance(step, Input)]
            lane.send(ReadInputs(inputs, [step for step in here if isinstance(step, bytes)]))
            while not isinstance(item := lane.receive(ITEMS), Done | Failed):
                worker.put(item)
        if isinstance(item, Failed):
            worker.send(item)
            return
    worker.send(Done())


class Undeliverable(Exception):
    def __init__(self, hold: Hold) -> None:
        self.hold = hold


class Intake(ExitStack):
    """Receives one run's outputs. When it has been left, no lane is writing for it any more."""

    def __init__(self, router: Router, owner: str, plan: FilePlan, call: WriteOutputs) -> None:
        super().__init__()
        self._router = router
        self._owner = owner
        self._destinations = Destinations(plan)
        self._call = call
        self._lanes: dict[bytes, Wire] = {}

    def receive(self, worker: Wire) -> Manifest:
        """Raises Undeliverable, or Broken if another try may succeed."""
        lane, count, path_bytes = None, 0, 0
        while not isinstance(item := worker.receive(ITEMS), Done):
            if isinstance(item, File | Folder):
                if (count := count + 1) > FILES_MAX:
                    raise _refusal(f"it has more than {FILES_MAX:,} output files")
                lane, item = self._route(item)
                if (path_bytes := path_bytes + len(item.name)) > PATHS_BYTES_MAX:
                    raise _refusal(f"the paths of its output files take more than {PATHS_BYTES_MAX >> 20} MB")
            if lane is None or isinstance(item, Failed):
                raise Broken("the worker gave up")
            self._forward(lane, item)
        renames: list[Rename] = []
        size = 0
        try:
            for lane in self._lanes.values():
                self._forward(lane, Done())
                written = _answer(lane)
                renames += written.renames
                size += written.size
        except (Broken, Undeliverable):
            discard(self._router, Discard(self._owner, renames))
            raise
        return Manifest(renames, size, item.disk_kib, item.missing)

    def _route(self, item: File | Folder) -> tuple[Wire, File | Folder]:
        if (destination := self._destinations.of(item.name)) is None:
            raise _refusal(f"the worker sent {item.name[:200]!r}, which is not one of the job's outputs")
        return self._lane_for(b"/".join(destination)), replace(item, name=b"\0".join(destination))

    def make_folder(self, path: bytes) -> None:
        self._lane_for(path).put(Folder(path, 0o700))

    def _lane_for(self, path: bytes) -> Wire:
        mount = self._router.mount(path)
        if (lane := self._lanes.get(mount)) is None:
            lane = self._lanes[mount] = self.enter_context(self._router.call(self._owner, mount))
            self.callback(_wait_for_end, lane)
            lane.put(self._call)
        return lane

    def _forward(self, lane: Wire, item: Item) -> None:
        try:
            lane.send(item) if isinstance(item, Done) else lane.put(item)
        except Broken:
            _answer(lane)  # A lane that cannot write says why before it hangs up.
            raise


def _refusal(reason: str) -> Undeliverable:
    return Undeliverable(Hold(reason, HoldCode.OUTPUT_TRANSFER))


def _answer(lane: Wire) -> Written:
    answer = lane.receive(_answers)
    if isinstance(answer, Failed):
        raise Undeliverable(answer.hold)
    return answer


def _wait_for_end(lane: Wire) -> None:
    with suppress(OSError):
        lane.connection.shutdown(socket.SHUT_WR)
        while lane.connection.recv(1 << 16):
            pass


def by_mount(router: Router, renames: list[Rename]) -> dict[bytes, list[Rename]]:
    parts: dict[bytes, list[Rename]] = {}
    for rename in renames:
        parts.setdefault(router.mount(rename.target), []).append(rename)
    return parts


def discard(router: Router, order: Discard) -> None:
    for mount, renames in by_mount(router, order.renames).items():
        with suppress(Broken), router.call(order.owner, mount) as lane:
            lane.send(Discard(order.owner, renames))
            _wait_for_end(lane)
