"""A root worker's jobs have a mount table of their own, which must follow their machine's."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.lab


def test_the_next_job_sees_what_was_mounted_or_unmounted_since_the_worker_started(lab):
    host = lab.add_machine("a").host
    place = lab.shared / "disk"
    place.mkdir()

    def listing():
        ad = lab.server.finish(f"executable = /bin/ls\narguments = {place}\noutput = listing\nqueue")
        assert ad["ExitCode"] == 0
        return Path("listing").read_text()

    assert listing() == ""
    host.run("mount", "-t", "tmpfs", "none", place)
    host.run("touch", place / "data")
    assert listing() == "data\n"
    host.run("umount", place)
    assert listing() == ""
