import re
from pathlib import Path

import pytest

from kuntur.protocol.api import JobId, Selection
from tests.support.pools import DEADLINE, script, until, write

STEP = """
    echo "$1" >> {here}/ran
    while [ -e {here}/wait.$1 ]; do sleep 0.05; done
    [ ! -e {here}/broken.$1 ] || {{ echo "$1 is broken" >&2; exit 3; }}
"""


class Dags:
    """step.sub notes its node in `ran`, waits while wait.NODE exists, and fails if broken.NODE does."""

    def __init__(self, pool):
        self.pool = pool
        script("step.sh", STEP.format(here=Path.cwd()))
        write(
            "step.sub", f"executable = {Path.cwd()}/step.sh\narguments = $(JOB)\nerror = $(JOB).err\nqueue\n"
        )

    def submit(self, *flags, text=None, **settings):
        if text:
            write("flow.dag", text)
        out = self.pool.run("submit_dag", *flags, "flow.dag", **settings).stdout
        return int(re.search(r"submitted to cluster (\d+)\.", out)[1])

    def end_of(self, cluster):
        with self.pool.client.follow(Selection([JobId(cluster)])) as feed:
            last = feed.present()[-1]
            while not last.has_ended:
                news = feed.take(DEADLINE)
                assert news, self.story()
                last = news[-1]
        return last

    def run(self, *flags, text=None, **settings):
        return self.end_of(self.submit(*flags, text=text, **settings)).exit_code

    def ran(self):
        return Path("ran").read_text().split() if Path("ran").exists() else []

    def await_run(self, *names):
        until(lambda: set(names) <= set(self.ran()), f"{names} to run")

    def story(self):
        return Path("flow.dag.dagman.out").read_text()


@pytest.fixture
def dags(pool):
    return Dags(pool)


@pytest.fixture
def own_dags(own_pool):
    return Dags(own_pool)
