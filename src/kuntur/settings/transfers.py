"""The knobs that bound file transfers."""

from kuntur.protocol.courier import TransferLimits
from kuntur.settings.knobs import Knobs


def read_transfer_limits(knobs: Knobs) -> TransferLimits:
    return TransferLimits()
