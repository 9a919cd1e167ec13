"""A line for the start and the end of each run: what HTCondor keeps in its starter logs."""

import time

from kuntur.core.wording import outcome
from kuntur.protocol.keeper import Gone, Program
from kuntur.protocol.link import Start
from kuntur.system.logs import DATE_FORMAT, LogFile


class RunLog:
    def __init__(self, path: str, size: int) -> None:
        self._file = LogFile(path, size)

    def started(self, order: Start, program: Program) -> None:
        self._write(order, f"starting {_text(program.path)} in {_text(program.directory)} for {order.owner}")

    def ended(self, order: Start, report: Gone) -> None:
        if report.failure or report.exit is None:
            self._write(
                order,
                f"did not start: {ascii(report.failure.reason) if report.failure else 'it was stopped'}",
            )
        else:
            self._write(order, f"{'was stopped and ' * report.interrupted}{outcome(report.exit)}")

    def _write(self, order: Start, text: str) -> None:
        job = f"{order.ad['ClusterId']}.{order.ad['ProcId']}"
        self._file.write(
            f"{time.strftime(DATE_FORMAT)} slot1_{order.slot} job {job} run {order.run} {text}\n"
        )


def _text(path: bytes) -> str:
    return repr(path.decode(errors="backslashreplace"))
