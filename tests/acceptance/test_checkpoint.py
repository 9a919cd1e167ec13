"""Eviction, and jobs that resume from their own saved state."""

# The first run saves its state when told to stop; a run that finds state reports it and ends.
RESUMABLE = """
    if [ -e state ]; then echo "resumed from $(cat state)"; exit 0; fi
    if [ -e "$HERE/up" ]; then echo "started over"; exit 0; fi
    trap 'echo 41 > state; exit 1' TERM
    touch "$HERE/up"
    await never
"""


def vacate_once(condor, when):
    condor.script("work.sh", RESUMABLE)
    cluster = condor.submit(f"""
        executable              = work.sh
        output                  = out
        should_transfer_files   = YES
        when_to_transfer_output = {when}
        queue
    """)
    condor.wait_file("up")
    condor.wait_events(1)
    condor.run("condor_vacate_job", cluster)
    return condor.finish(cluster)[0]


def test_vacated_job_starts_over(condor):
    ad = vacate_once(condor, "ON_EXIT")

    assert condor.read("out") == "started over\n"
    assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 2)
    assert condor.story(0, 1, 4, 5) == [0, 1, 4, 1, 5]


def test_on_exit_or_evict_resumes_after_vacate(condor):
    ad = vacate_once(condor, "ON_EXIT_OR_EVICT")

    assert condor.read("out") == "resumed from 41\n"
    assert ad["ExitCode"] == 0


def test_checkpoint_exit_code_restarts_the_program(condor):
    condor.script(
        "work.sh",
        """
        step=$(($(cat state 2>/dev/null || echo 0) + 1))
        echo $step > state
        echo "step $step"
        [ $step -eq 3 ] || exit 85
    """,
    )
    cluster = condor.submit("""
        executable                = work.sh
        output                    = out
        checkpoint_exit_code      = 85
        transfer_checkpoint_files = state
        should_transfer_files     = YES
        queue
    """)

    assert condor.finish(cluster)[0]["ExitCode"] == 0
    assert condor.read("out") == "step 1\nstep 2\nstep 3\n"
    assert condor.story(4, 5) == [5]


def test_checkpoint_survives_eviction_and_later_changes_do_not(condor):
    condor.script(
        "work.sh",
        """
        if [ ! -e ckpt/state ]; then mkdir ckpt; echo saved > ckpt/state; touch litter; exit 85; fi
        if [ ! -e "$HERE/up" ]; then echo torn > ckpt/state; touch "$HERE/up"; await never; fi
        cp ckpt/state result
        [ ! -e litter ]
    """,
    )
    cluster = condor.submit("""
        executable                = work.sh
        checkpoint_exit_code      = 85
        transfer_checkpoint_files = ckpt
        transfer_output_files     = result
        should_transfer_files     = YES
        queue
    """)
    condor.wait_file("up")
    condor.run("condor_vacate_job", cluster)

    assert condor.finish(cluster)[0]["ExitCode"] == 0
    assert condor.read("result") == "saved\n"
