"""Has porters look at a run's checkpoint files, and keep numbered copies of them beside its sandbox."""

from kuntur.core import files, values
from kuntur.core import worker as core
from kuntur.core.program import checkpoint_files
from kuntur.protocol import porter, transfer
from kuntur.system.native import with_slashes
from kuntur.worker.keeper.tags import tag_for
from kuntur.worker.sandboxes import Answer, Sandbox, Sandboxes
from kuntur.worker.shipping import Shipping


class Snapshots:
    def __init__(self, worker_key: int, sandboxes: Sandboxes, shipping: Shipping) -> None:
        self._worker_key = worker_key
        self._sandboxes = sandboxes
        self._shipping = shipping

    async def look(self, sandbox: Sandbox, effect: core.LookAtFiles) -> porter.Sight | str:
        listed = checkpoint_files(sandbox.job, with_slashes)
        never = [files.JOB_AD, files.MACHINE_AD, *filter(None, [files.executable_in_sandbox(sandbox.job)])]
        call = porter.Look(
            sandbox.place.sandbox,
            listed,
            sandbox.baseline if listed is None else {},
            never,
            tag_for(self._worker_key, effect.run) if effect.has_processes else 0,
            effect.patience,
            effect.sizes,
            effect.is_paused,
        )
        answer = await self._sandboxes.ask_porter(sandbox.place.account, call, sandbox)
        return answer if isinstance(answer, porter.Sight) else _trouble(answer)

    async def copy(self, sandbox: Sandbox, effect: core.CopyFiles) -> str | None:
        """Says why it failed, if it did."""
        try:
            self._sandboxes.create_snapshots(sandbox)
        except OSError as error:
            return f"the worker cannot make {values.readable(sandbox.snapshots)}: {error.strerror}."
        target, previous = _folder(sandbox, effect.number), _folder(sandbox, effect.number - 1)
        call = porter.Copy(sandbox.place.sandbox, effect.sight, target, previous, effect.unchanged)
        answer = await self._sandboxes.ask_porter(sandbox.place.account, call, sandbox)
        return None if isinstance(answer, transfer.Done) else _trouble(answer)

    async def send(self, sandbox: Sandbox, number: int) -> transfer.Failed | transfer.Interrupted | None:
        answer = await self._shipping.save(sandbox, _folder(sandbox, number), number)
        return answer if isinstance(answer, transfer.Failed | transfer.Interrupted) else None

    async def discard(self, sandbox: Sandbox, number: int) -> None:
        await self._sandboxes.ask_porter(
            sandbox.place.account, porter.Empty(_folder(sandbox, number)), sandbox
        )


def _folder(sandbox: Sandbox, number: int) -> bytes:
    return b"%s/%d" % (sandbox.snapshots, number)


def _trouble(answer: Answer) -> str:
    return answer.reason[:2000] if isinstance(answer, transfer.Interrupted) else "the porter failed."
