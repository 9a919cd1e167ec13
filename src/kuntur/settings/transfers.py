"""The knobs that bound file transfers."""

from kuntur.protocol.courier import TransferLimits
from kuntur.settings.knobs import Knobs


def read_transfer_limits(knobs: Knobs) -> TransferLimits:
    def number(name: str, default: int) -> int:
        return default if (value := knobs.number(name, least=0)) is None else value

    usual = TransferLimits()
    cache = knobs.number("KUNTUR_INPUT_CACHE_MB", least=0)
    # HTCondor names the directions as the submit side sees them.
    return TransferLimits(
        inputs=number("MAX_CONCURRENT_UPLOADS", usual.inputs),
        outputs=number("MAX_CONCURRENT_DOWNLOADS", usual.outputs),
        small_bytes=number("BYTES_REQUIRED_TO_QUEUE_FOR_TRANSFER", usual.small_bytes),
        cache_bytes=None if cache is None else min(cache << 20, 1 << 52),
    )
