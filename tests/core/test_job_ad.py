"""The ad that a run is started with."""

from kuntur.protocol import link
from kuntur.protocol.jobs import ABSENT
from tests.core.bench import ids


def test_the_shortcut_for_first_starts_gives_the_whole_ad(stage):
    stage.join("a", cpus=2, FileSystemDomain='""')
    stage.join("b", FileSystemDomain='"other"')
    varying = {
        "Args": ['"x"', ABSENT, '"z"'],
        "RequestMemory": [100, 300],
        "DiskUsage": [1, 2, 3],
        "Owner": [1, 2],
    }
    stage.submit(24, ShouldTransferFiles='"IF_NEEDED"', JobStatus=[1, 1, 1, 1, 5], **varying)
    stage.act("release", ids("1"))
    stage.act("edit", ids("1.7"), edits={"Note": "1"})
    compared = 0
    while stage.runs:
        for start in stage.sent(link.Start):
            assert start.ad == stage.state.queue.job_of(stage.state.runs[start.run])._whole_ad()
            compared += 1
        stage.wait(1)
        stage.act("remove", ids(f"1.{stage.runs[0].proc}"))
        stage.fail(stage.runs[0], link.Cause.STOPPED)

    assert compared == 24
