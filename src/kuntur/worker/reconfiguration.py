"""Reads a running worker's configuration again."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from kuntur.errors import KunturError
from kuntur.protocol.resources import Resources
from kuntur.settings import Settings
from kuntur.system.native import boot_time
from kuntur.worker import advert
from kuntur.worker.agent import Agent
from kuntur.worker.equipment import Equipment
from kuntur.worker.sampler import Sampler

FIXED_AT_START = {
    "execute": "EXECUTE",
    "uid_domain": "UID_DOMAIN",
    "first_slot_uid": "KUNTUR_FIRST_SLOT_UID",
    "log_bytes": "MAX_DEFAULT_LOG",
}

log = logging.getLogger(__name__)


class Reconfiguration:
    def __init__(
        self,
        agent: Agent,
        sampler: Sampler,
        first: Settings,
        read: Callable[[], Settings],
        detected: Resources,
        equipment: Equipment,
    ) -> None:
        self._agent = agent
        self._sampler = sampler
        self._first = self._settings = first
        self._equipment = equipment
        self._read = read
        self._detected = detected
        self._is_reading = self._is_stale = False

    def begin(self) -> None:
        self._is_stale = True
        if not self._is_reading:
            self._is_reading, self._is_stale = True, False
            # A file may hang, or run a command. Unlike asyncio's threads, this one cannot hold up our exit.
            threading.Thread(target=self._load, args=(asyncio.get_running_loop(),), daemon=True).start()

    def _load(self, loop: asyncio.AbstractEventLoop) -> None:
        settings = None
        try:
            settings = self._read()
        except KunturError as error:
            log.error("Keeping the old configuration: %s", error)
        finally:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(self._on_loaded, settings)

    def _on_loaded(self, settings: Settings | None) -> None:
        self._is_reading = False
        if settings:
            self._apply(settings)
        if self._is_stale:
            self.begin()

    def _apply(self, settings: Settings) -> None:
        for warning in settings.warnings:
            log.warning("WARNING: %s", warning)
        for field, knob in FIXED_AT_START.items():
            if getattr(settings, field) != getattr(self._first, field):
                log.warning("The new %s takes effect when the worker is started again.", knob)
        self._equipment.warn_of_changes(settings)
        self._settings = replace(settings, **{field: getattr(self._first, field) for field in FIXED_AT_START})
        log.info("The configuration has been read again.")
        self._sampler.use_devices(settings.machine.console_devices)
        self.advertise()

    def advertise(self) -> None:
        settings = self._equipment.added_to(self._settings)
        size, ad = advert.capacity(settings, self._detected), advert.machine_ad(settings, self._detected)
        self._agent.core.on_reconfigured(size, ad, boot_time())
        self._sampler.sense()
        self._agent.act_soon()
