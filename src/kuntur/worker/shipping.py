"""Has porters move a run's files. Each answer is a success, `Failed` for good, or `Interrupted`."""

from weakref import WeakKeyDictionary

from msgspec.structs import replace

from kuntur.core import files
from kuntur.protocol import transfer
from kuntur.protocol.courier import Cargo
from kuntur.settings import Settings
from kuntur.worker.sandboxes import Answer, Sandbox, Sandboxes


class Shipping:
    def __init__(
        self, endpoint: transfer.Endpoint, sandboxes: Sandboxes, execute: str, settings: Settings
    ) -> None:
        self._endpoint = endpoint
        self._sandboxes = sandboxes
        self._streamed: WeakKeyDictionary[Sandbox, dict[bytes, int]] = WeakKeyDictionary()

    async def fetch_inputs(self, sandbox: Sandbox) -> Answer:
        """Succeeds with `Fetched`."""
        call = transfer.Fetch(self._endpoint, sandbox.order.ticket or "", sandbox.place.sandbox)
        return await self._sandboxes.ask_porter(sandbox.place.account, call, sandbox)

    async def send_outputs(self, sandbox: Sandbox, *, only_streams: bool = False) -> Answer:
        """Succeeds with `Done`."""
        if files.streams_live(sandbox.job):
            await self.stream(sandbox)  # For `tail -f`, which goes on reading the file that gets replaced.
        place, plan = sandbox.place, files.plan_files(sandbox.job)
        plan = replace(plan, outputs=[]) if only_streams else plan
        call = transfer.Upload(
            self._endpoint, sandbox.order.ticket or "", place.sandbox, plan, sandbox.baseline
        )
        return await self._sandboxes.ask_porter(place.account, call, sandbox)

    async def save(self, sandbox: Sandbox, folder: bytes, number: int) -> Answer:
        """Sends a tree that nobody is changing as the run's checkpoint. Succeeds with `Done`."""
        call = transfer.Save(self._endpoint, sandbox.order.ticket or "", folder, number)
        return await self._sandboxes.ask_porter(sandbox.place.account, call, sandbox)

    async def restore(self, sandbox: Sandbox) -> Answer:
        """Succeeds with `Fetched`, whose baseline has the top-level names that the checkpoint brought."""
        place = sandbox.place
        call = transfer.Fetch(self._endpoint, sandbox.order.ticket or "", place.sandbox, Cargo.CHECKPOINT)
        return await self._sandboxes.ask_porter(place.account, call, sandbox)

    async def stream(self, sandbox: Sandbox) -> Answer:
        """Sends what the job has printed since the last success. Succeeds with `Done`."""
        sent = self._streamed.get(sandbox) or dict.fromkeys(files.live_streams(sandbox.job), 0)
        call = transfer.Stream(self._endpoint, sandbox.order.ticket or "", sandbox.place.sandbox, sent)
        answer = await self._sandboxes.ask_porter(sandbox.place.account, call, sandbox)
        if not isinstance(answer, transfer.Fetched):
            return answer
        self._streamed[sandbox] = {name: size for name, (_, size, _) in answer.baseline.items()}
        return transfer.Done()
