from pathlib import Path

import pytest


@pytest.mark.lab
def test_a_wrapper_script_exchanges_files_and_attributes(pool):
    ad = pool.finish(
        f"""
        universe = parallel
        machine_count = 3
        executable = {Path(__file__).with_name("wrapper.sh")}
        should_transfer_files = YES
        output = out.$(NODE)
        error = err.$(NODE)
        +ParallelShutdownPolicy = "WAIT_FOR_ALL"
        queue
        """
    )
    assert [Path(f"err.{node}").read_text() for node in range(3)] == [""] * 3
    assert Path("out.0").read_text().splitlines() == [
        *(f"key of node {node}" for node in range(3)),
        "contact",
    ]
    assert {Path(f"out.{node}").read_text() for node in (1, 2)} == {"the leader is at 4444\n"}
    assert (ad["ExitCode"], ad["LeaderPort"]) == (0, 4444)
