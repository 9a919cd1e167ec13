"""The overlap detector, on made-up writes."""

import pytest

from tests.faults.journal import overlaps, runs_by_job


def journal(writes):
    """In "1a 2b", run a of job 1 writes and then run b of job 2, within one tick of the clock."""
    return "".join(f"{job} {run} host 7.00\n" for job, run in writes.split())


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ("1a 1a 1b 1b", []),
        ("1a 2b 1a 2b", []),
        ("1a 1b 1a", ["ab"]),
        ("1a 1b 1a 1b", ["ab"]),
        ("1a 1b 1b 1c 1a", ["ab", "ac"]),
        ("1a 2x 1b 2y 1c 1b 2y", ["bc"]),
    ],
)
def test_only_interleaved_runs_of_one_job_overlap(writes, expected):
    found = overlaps(runs_by_job(journal(writes)))

    assert [earlier.id + later.id for earlier, later in found] == expected


def test_a_line_that_is_still_being_written_is_left_for_later():
    (run,) = runs_by_job(journal("1a 1a") + "1 b ho")[1]

    assert (run.id, run.writes) == ("a", 2)
