"""What a worker offers only once it has looked: its GPUs and its container runtime."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from kuntur.classad.engine import quote
from kuntur.core import gpus
from kuntur.errors import KunturError
from kuntur.protocol.jobs import Ad
from kuntur.protocol.resources import SURVEYING
from kuntur.settings import Settings
from kuntur.worker import nvml
from kuntur.worker.containers import runtime
from kuntur.worker.containers.runs import Containers
from kuntur.worker.gpus import LastingIds, discover, offered, warn_of_strays

log = logging.getLogger(__name__)


class Equipment:
    """Other jobs can start while the survey goes on. The worker beside the scheduler `is_bare`."""

    def __init__(self, settings: Settings, execute: str, containers: Containers, *, is_bare: bool) -> None:
        machine = self._machine = settings.machine
        self._execute = execute
        self._containers = containers
        detects = machine.gpus.detects and settings.resources.get(gpus.NAME) != 0
        self._library = nvml.find_library() if detects and not is_bare else None
        self._runtime = None if is_bare else runtime.find(machine.containers)
        self._gpus: list[nvml.Device] = []
        self._ids = LastingIds()
        self._attributes: Ad = {}

    def added_to(self, settings: Settings) -> Settings:
        declared = settings.resources.get(gpus.NAME)
        # Until the survey is over, a count could only be given ids that would then change.
        devices = {} if self._library else offered(self._gpus, declared, settings.machine.gpus)
        resources = {name: amount for name, amount in settings.resources.items() if name != gpus.NAME}
        attributes = self._attributes | ({SURVEYING: "true"} if self._library or self._runtime else {})
        if not self._library:
            warn_of_strays(devices, settings.machine.gpus)
        if devices := self._ids.applied_to(devices):
            resources[gpus.NAME] = list(devices)
            attributes |= gpus.advertise(devices)
        machine = replace(settings.machine, attributes=attributes | settings.machine.attributes)
        return replace(settings, resources=resources, machine=machine)

    def warn_of_changes(self, settings: Settings) -> None:
        old, new = self._machine, settings.machine
        if (old.containers, old.gpus.detects) != (new.containers, new.gpus.detects):
            log.warning(
                "New knobs for containers or GPU discovery take effect when the worker is started again."
            )

    async def survey(self, on_change: Callable[[], None]) -> None:
        await asyncio.gather(self._find_gpus(on_change), self._try_runtime(on_change))

    async def _find_gpus(self, on_change: Callable[[], None]) -> None:
        if self._library:
            self._gpus, self._library = await discover(self._library), None
            on_change()

    async def _try_runtime(self, on_change: Callable[[], None]) -> None:
        if not self._runtime:
            return
        try:
            found = await runtime.try_out(self._runtime, self._machine.containers.arguments, self._execute)
        except KunturError as error:
            log.warning("No containers are offered, because %s fails: %s", self._runtime, error)
            self._attributes = {"ContainerOfflineReason": quote(str(error))}
        else:
            log.info("Offering containers through %s.", found.version)
            self._containers.runtime, self._attributes = found, found.attributes
        self._runtime = None
        on_change()
