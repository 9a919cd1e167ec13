"""Has porters move a run's files. Each answer is a success, `Failed` for good, or `Interrupted`."""

from msgspec.structs import replace

from kuntur.core import files
from kuntur.protocol import transfer
from kuntur.settings import Settings
from kuntur.worker.sandboxes import Answer, Sandbox, Sandboxes


class Shipping:
    def __init__(
        self, endpoint: transfer.Endpoint, sandboxes: Sandboxes, execute: str, settings: Settings
    ) -> None:
        self._endpoint = endpoint
        self._sandboxes = sandboxes

    async def fetch_inputs(self, sandbox: Sandbox) -> Answer:
        """Succeeds with `Fetched`."""
        call = transfer.Fetch(self._endpoint, sandbox.order.ticket or "", sandbox.place.sandbox)
        return await self._sandboxes.ask_porter(sandbox.place.account, call, sandbox)

    async def send_outputs(self, sandbox: Sandbox, *, only_streams: bool = False) -> Answer:
        """Succeeds with `Done`."""
        place, plan = sandbox.place, files.plan_files(sandbox.job)
        plan = replace(plan, outputs=[]) if only_streams else plan
        call = transfer.Upload(
            self._endpoint, sandbox.order.ticket or "", place.sandbox, plan, sandbox.baseline
        )
        return await self._sandboxes.ask_porter(place.account, call, sandbox)
