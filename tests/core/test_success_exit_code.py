def test_progress_does_not_count_the_success_exit_code_as_a_failure(bench):
    bench.join()
    bench.submit(2, JobSuccessExitCode=3)
    bench.end(bench.runs[0], code=3)
    assert bench.state.queue.failures[1] == 0
