"""Warnings about commands that work, but not for this job."""

from kuntur.language.submit.draft import Draft
from kuntur.language.submit.program import Universe

_BESIDE_THE_SCHEDULER = (
    *("transfer_input_files", "transfer_output_files", "transfer_output_remaps"),
    *("checkpoint_interval", "transfer_checkpoint_files"),
    *("request_gpus", "retry_request_memory", "retry_request_disk"),
)
_IN_PLACE = "Such a job runs in its own directory, beside the scheduler, unless it is spooled"
_NO_EFFECT = {
    Universe.PARALLEL: (("max_materialize", "max_idle"), "All of a parallel job's nodes start together"),
    Universe.LOCAL: (_BESIDE_THE_SCHEDULER, _IN_PLACE),
    Universe.SCHEDULER: (_BESIDE_THE_SCHEDULER, _IN_PLACE),
}
_OUTPUTS = {"output": "Out", "error": "Err", "transfer_output_remaps": "TransferOutputRemaps"}


def warn(draft: Draft, universe: Universe) -> None:
    commands, reason = _NO_EFFECT.get(universe, ((), ""))
    for command in filter(draft.has, commands):
        cause = f"{command} has no effect in the {universe.name.lower()} universe"
        draft.warn(command, cause=cause, remedy=reason, topic="universe")
    for command, attribute in _OUTPUTS.items():
        if "://" in "".join(draft.get(attribute)):
            cause = f"{command} names a URL, and outputs cannot be sent to one"
            draft.warn(command, cause=cause, remedy="Give a path, or have the job upload them", topic="URL")
