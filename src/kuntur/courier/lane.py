"""A courier's lane: the process that touches one owner's files on one mount."""

import os

from msgspec import msgpack

from kuntur.courier import job_log, spool
from kuntur.protocol.courier import AppendLog, Discard, LogWritten, PruneCheckpoints, Publish, Published
from kuntur.protocol.link import HoldCode
from kuntur.protocol.transfer import Done, Failed, ReadInputs, WriteOutputs, Written
from kuntur.system.wire import Wire
from kuntur.transfer import lanes, outputs
from kuntur.transfer.stream import FileError, read_tree, write_stream

Call = AppendLog | Publish | Discard | PruneCheckpoints | ReadInputs | WriteOutputs

_calls: msgpack.Decoder[Call] = msgpack.Decoder(Call)


def answer(wire: Wire) -> None:
    call = wire.receive(_calls)
    if isinstance(call, AppendLog):
        wire.send(_append(call))
    elif isinstance(call, Publish):
        wire.send(_publish(call))
    elif isinstance(call, ReadInputs):
        wire.send(_read_inputs(call, wire))
    elif isinstance(call, WriteOutputs):
        _write_outputs(call, wire)
    elif isinstance(call, PruneCheckpoints):
        spool.prune_checkpoints(call)
    else:
        outputs.discard(call.renames)


def _append(call: AppendLog) -> LogWritten:
    try:
        return LogWritten(call.owner, call.path, job_log.append(call))
    except (OSError, ValueError) as error:
        return LogWritten(call.owner, call.path, 0, getattr(error, "strerror", None) or str(error))


def _publish(call: Publish) -> Published:
    try:
        outputs.publish(call.renames)
    except FileError as error:
        outputs.discard(call.renames)
        return Published(call.run, error.hold(HoldCode.OUTPUT_TRANSFER))
    return Published(call.run)


def _read_inputs(call: ReadInputs, wire: Wire) -> Done | Failed:
    try:
        for place in call.output_places:
            outputs.check_place(place)
    except FileError as error:
        return Failed(error.hold(HoldCode.OUTPUT_TRANSFER, "The job's output would have nowhere to go: "))
    try:
        for wanted in call.inputs:
            if wanted.optional and not os.path.lexists(wanted.source):
                continue
            for item in read_tree(wanted.source, wanted.name, executable=wanted.executable):
                wire.put(item)
    except FileError as error:
        return Failed(error.hold(HoldCode.INPUT_TRANSFER, "Transfer of input files failed: "))
    return Done()


def _write_outputs(call: WriteOutputs, wire: Wire) -> None:
    temporaries = outputs.Temporaries(call)
    whole = False
    try:
        last, size = write_stream(wire, temporaries)
        if isinstance(last, Done):
            temporaries.sync()
            wire.send(Written(temporaries.renames, size))
            whole = True
    except FileError as error:
        wire.send(Failed(error.hold(HoldCode.OUTPUT_TRANSFER)))
    finally:
        if not whole:
            outputs.discard(temporaries.renames)


if __name__ == "__main__":
    lanes.serve(answer)
