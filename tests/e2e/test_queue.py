"""The queue commands, with completed jobs that wait in the queue for their outputs to be collected."""

from kuntur.client.pool import Pool
from kuntur.protocol.api import Act, JobId, Selection
from tests.cli.shell import Shell
from tests.support.pools import until


def test_completed_jobs_are_listed_and_removed(pool, capsys, monkeypatch):
    shell = Shell(capsys)
    c = pool.submit("executable = /bin/true\nqueue 2\nrequirements = false\nqueue", "-spool")
    until(lambda: shell.out(f"q {c} -af JobStatus").split() == ["4", "4", "1"], "two jobs to complete")
    assert "3 jobs; 2 completed" in shell.out(f"q {c}")
    assert f"Job {c}.0 is completed." in shell.out(f"q {c} -analyze")
    assert "has ended, and cannot be held" in shell.run(f"hold {c}.0 {c}.1").err

    act = Pool.act

    def after_somebody_else(self, request):
        act(self, Act("remove", Selection([JobId(c, 2)])))
        return act(self, request)

    with monkeypatch.context() as patch:
        patch.setattr(Pool, "act", after_somebody_else)
        assert shell.out(f"rm {c}.0 {c}.1 {c}.2").count("marked for removal") == 3
    assert shell.out(f"q {c} -af ProcId") == ""
