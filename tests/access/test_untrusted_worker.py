"""A worker with a valid credential is believed about its own runs, and about nothing else."""

import os
import socket
from pathlib import Path

import pytest

from kuntur.courier import intake, relay
from kuntur.courier.routing import Router, Trip
from kuntur.courier.traffic import Traffic
from kuntur.protocol import link
from kuntur.protocol.courier import FilePlan, TransferLimits
from kuntur.protocol.joblog import Exit
from kuntur.protocol.transfer import Ask, Done, Failed, Folder, WriteOutputs
from kuntur.transfer.connect import open_transfer
from kuntur.transfer.pipe import Pipe
from tests.access import peers
from tests.access.peers import file_items


def tree(root):
    return sorted(
        str(Path(folder, name).relative_to(root)) for folder, a, b in os.walk(root) for name in a + b
    )


@pytest.mark.parametrize("listed", [{}, {"TransferOutput": '"plots, fit"'}])
def test_it_writes_only_the_runs_outputs(loopback, stand_in, tmp_path, listed):
    for folder in ("job/plots", "outside"):
        Path(folder).mkdir(parents=True)
    Path("outside/precious").write_text("mine")
    Path("job/plots/away").symlink_to(tmp_path / "outside")
    Path("job/plots/last").symlink_to(tmp_path / "outside/precious")
    Path("job/last").symlink_to(tmp_path / "outside/precious")
    before = tree(tmp_path)
    cluster, start = stand_in.take_job(Iwd=f'"{tmp_path}/job"', **listed)
    stand_in.exit(start.run)

    names = [
        os.fsencode(tmp_path / "outside/new"),
        b"../outside/new",
        b"plots/../../outside/new",
        b"plots/away/new",
        b"plots/away/precious",
        b"fit\0../outside/new",
        b"..",
        b"",
        b"_condor_stdout",
        b"other/new",
        *([b"unlisted"] if listed else []),
    ]
    for name in names:
        for items in (file_items(name), [Folder(name, 0o755)]):
            assert isinstance(stand_in.deliver(start.ticket, items), Failed), name
    assert tree(tmp_path) == before

    # A link under the very name of an output is replaced, and not followed.
    last = "plots/last" if listed else "last"
    assert stand_in.deliver(start.ticket, file_items(last.encode())) == Done()
    peers.completed(loopback, cluster)
    assert (Path("job", last).read_text(), Path("outside/precious").read_text()) == (
        "from the worker",
        "mine",
    )


def test_it_cannot_send_more_paths_than_a_manifest_may_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "PATHS_BYTES_MAX", 1000)
    plan = FilePlan(os.fsencode(tmp_path), [], None, {}, keep_paths=False)
    router = Router(str(tmp_path), multi_user=False)
    ours, theirs = socket.socketpair()
    with Pipe(ours) as courier, Pipe(theirs) as worker:
        for number in range(5):
            for item in file_items(b"%0200d" % number):
                worker.send(item)
        worker.send(Done())
        with (
            pytest.raises(relay.Undeliverable) as refusal,
            Traffic(TransferLimits()).enter(Ask("", True), courier) as transfer,
            intake.Intake(transfer, Trip(router, ""), plan, WriteOutputs(0, ""), None) as taking,
        ):
            taking.receive()

    assert "paths of its output files" in refusal.value.hold.reason


def test_a_ticket_is_good_only_for_its_own_run_and_step(loopback, stand_in):
    cluster, old = stand_in.take_job()
    with pytest.raises(OSError, match="ticket is not good"):
        stand_in.deliver(old.ticket, file_items(b"early"))
    stand_in.report(link.Ended(old.run, link.Cause.KEEPER_LOST))
    new = stand_in.expect(link.Start)
    with (
        pytest.raises(OSError, match="ticket is not good"),
        open_transfer(stand_in.join.endpoint, old.ticket, output=False),
    ):
        pass

    stand_in.exit(new.run)
    for ticket in (old.ticket, f"{new.run}.{old.ticket.partition('.')[2]}", str(new.run)):
        with pytest.raises(OSError, match="ticket is not good"):
            stand_in.deliver(ticket, file_items(b"stale"))
    assert stand_in.deliver(new.ticket, file_items(b"fresh")) == Done()
    peers.completed(loopback, cluster)
    assert os.listdir() == ["fresh"]


def test_it_cannot_report_on_another_workers_run(loopback, stand_in):
    cluster = peers.submit_waiter(loopback, "node")
    _, own = stand_in.take_job()
    theirs = own.run - 1
    stand_in.report(link.Ended(theirs, link.Cause.EXITED, exit=Exit(66)), link.Renew(1.0, [theirs, own.run]))

    assert stand_in.expect(link.Forget).run == theirs
    assert stand_in.expect(link.Renewed).wanted == [own.run]
    Path("go").touch()
    ad = peers.completed(loopback, cluster)
    assert (ad["ExitCode"], ad["NumJobStarts"]) == ("0", "1")
