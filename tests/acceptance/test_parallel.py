"""The parallel universe: one job, several nodes."""

PARALLEL = """
    universe              = parallel
    executable            = node.sh
    should_transfer_files = YES
"""


def test_nodes_run_together_and_know_their_rank(condor):
    condor.script(
        "node.sh",
        """
        echo "$1 $_CONDOR_PROCNO $_CONDOR_NPROCS"
        touch "$HERE/up.$1"
        await up.0; await up.1; await up.2
    """,
    )
    cluster = condor.submit(
        PARALLEL
        + """
        machine_count           = 3
        arguments               = $(NODE)
        output                  = out.$(NODE)
        +ParallelShutdownPolicy = "WAIT_FOR_ALL"
        queue
    """
    )
    (ad,) = condor.finish(cluster)

    assert [condor.read(f"out.{node}") for node in range(3)] == ["0 0 3\n", "1 1 3\n", "2 2 3\n"]
    assert (ad["JobUniverse"], ad["ExitCode"]) == (11, 0)
    assert [len(condor.events(code)) for code in (14, 15, 5)] == [3, 3, 1]


def test_job_ends_with_node_zero(condor):
    condor.script(
        "node.sh",
        """
        if [ "$_CONDOR_PROCNO" = 0 ]; then await up; exit 5; fi
        touch "$HERE/up"
        await never
    """,
    )
    (ad,) = condor.finish(condor.submit(PARALLEL + "machine_count = 2\nqueue"))

    assert (ad["JobStatus"], ad["ExitCode"]) == (4, 5)


def test_wait_for_all_outlasts_node_zero(condor):
    condor.script(
        "node.sh",
        """
        [ "$_CONDOR_PROCNO" = 0 ] || await go
        echo done > "result.$_CONDOR_PROCNO"
    """,
    )
    cluster = condor.submit(PARALLEL + 'machine_count = 2\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\nqueue')
    assert "Node 0 terminated" in condor.wait_events(15)[0].text
    assert condor.ad(cluster)["JobStatus"] == 2

    condor.write("go")
    condor.finish(cluster)
    assert condor.read("result.0") == condor.read("result.1") == "done\n"
