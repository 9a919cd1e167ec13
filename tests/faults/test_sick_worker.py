"""A file system that hangs on a worker hurts only the jobs that use it."""

from pathlib import Path

import pytest

from tests.faults.waiting import eventually
from tests.support.pools import script, write
from tests.support.sickfs import sick_file_system

pytestmark = [pytest.mark.lab, pytest.mark.timeout(400)]


def test_a_start_that_hangs_is_tried_again_once_the_mount_answers(own_pool, tmp_path):
    with sick_file_system(tmp_path) as fs:
        program = f"{fs.mount}/program"
        script(fs.backing / "program", "echo ran")
        cluster = own_pool.submit(f"""
            executable = {program}
            should_transfer_files = NO
            output = out
            hold = true
            queue
        """)
        fs.stop_server()
        own_pool.run("release", cluster)

        def is_waiting():
            (ad,) = own_pool.ads("q", cluster)
            return (ad["JobStatus"], ad.get("StuckPath")) == (1, program)

        eventually(is_waiting, "the job to be set aside")
        script("link.sh", f"ln -s {fs.mount}/folder link; sleep 2")
        linking = "executable = link.sh\nshould_transfer_files = YES\ncheckpoint_interval = 1\n"
        assert own_pool.finish(f'{linking}transfer_output_files = ""\nqueue')["ExitCode"] == 0
        assert is_waiting()
        write(fs.backing / "folder/file")
        fs.recover()
        assert own_pool.settle(cluster)[0]["ExitCode"] == 0
        assert Path("out").read_text() == "ran\n"
