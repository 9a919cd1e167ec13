"""`kuntur.Executor` against real pools. Functions are nested, so that they travel by value."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import wait
from functools import partial
from pathlib import Path

import pytest

import kuntur
from kuntur import Executor, KunturError, TaskError
from kuntur.api import task_program
from tests.support.pools import DEADLINE, until, write

pytestmark = pytest.mark.filterwarnings("error::kuntur.KunturWarning")
lab = pytest.mark.lab


@pytest.fixture
def executor(pool, tmp_path):
    """Makes executors, and checks that they leave neither files nor jobs."""
    folder = tmp_path / "a $(b); c=d"
    folder.mkdir()
    yield partial(Executor, directory=folder)
    assert list(folder.iterdir()) == []
    until(lambda: not queue(), "the queue to empty")


def queue(**options):
    return list(kuntur.connect().query(attributes=["JobStatus"], **options))


def gate(path):
    def pass_gate(value=None):
        while not os.path.exists(path):
            time.sleep(0.02)
        return value

    path = os.path.abspath(path)
    return pass_gate


def test_results_exceptions_and_prints_come_back(executor, capsys):
    class Odd(LookupError):
        pass

    def fail():
        print("said")
        raise Odd(7)

    with executor(environment={"WORD": "a b"}) as tasks:
        failed, word = tasks.submit(fail), tasks.submit(os.getenv, key="WORD")
        assert list(tasks.map(lambda a, b: a * b, range(5), "abcdef", chunksize=3)) == [
            "",
            "b",
            "cc",
            "ddd",
            "eeee",
        ]
    assert word.result(0) == "a b"
    assert isinstance(error := failed.exception(0), Odd) and error.args == (7,)
    assert "in fail\n    raise Odd(7)" in "".join(traceback.format_exception(error))
    assert capsys.readouterr().out == "said\n"
    with pytest.raises(RuntimeError, match="after shutdown"):
        tasks.submit(print)


@lab
def test_every_other_failure_is_a_task_error(executor, tmp_path, monkeypatch):
    class Picky(Exception):
        def __init__(self, a, b):
            super().__init__(a)

    def throw(error):
        raise error()

    def die(how):
        print("last words", file=sys.stderr, flush=True)
        how()

    write("lib/only_here.py", "def function(): pass")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "lib")
        import only_here
    tail = r"\nThe end of its stderr:\n\| last words"
    cases = {
        "could not be pickled": (print, threading.Lock()),
        "returned something that cannot be pickled": (lambda: threading.Lock(),),
        r"(?s)raised something that cannot be pickled.*ValueError": (
            throw,
            lambda: ValueError(threading.Lock()),
        ),
        r"(?s)raised something that cannot be unpickled here.*Picky": (throw, lambda: Picky(1, 2)),
        "needs the module only_here": (only_here.function,),
        rf"called sys.exit\(4\).*{tail}": (die, lambda: sys.exit(4)),
        rf"exited with code 0 and gave no result.{tail}": (die, lambda: os._exit(0)),
        rf"killed by signal 9 \(SIGKILL\).{tail}": (die, lambda: os.kill(os.getpid(), signal.SIGKILL)),
    }
    with executor() as tasks:
        futures = {message: tasks.submit(*call) for message, call in cases.items()}
    for message, future in futures.items():
        with pytest.raises(TaskError, match=message):
            future.result(0)
    with executor(transfer_input_files=["lib/only_here.py"]) as tasks:
        assert tasks.submit(only_here.function).result() is None
    with executor(python="/no/python") as tasks, pytest.raises(TaskError, match=r"was held: .*/no/python"):
        tasks.submit(print).result()


def test_another_version_of_python_is_named(tmp_path):
    (task := tmp_path / "task").write_bytes(pickle.dumps(("cpython 2.7", [])))
    outcome, text, _ = task_program._run(task)
    assert outcome == task_program.FAILED
    assert "cpython 2.7" in text and task_program.python_version() in text


@pytest.mark.parametrize(
    ("arguments", "error"),
    [({"max_workers": 2}, TypeError), ({"Output": "x"}, TypeError), ({"universe": "local"}, KunturError)],
)
def test_a_bad_command_is_refused_at_once(executor, arguments, error):
    with pytest.raises(error):
        executor(**arguments)


@lab
def test_only_a_task_that_has_not_started_can_be_cancelled(executor):
    with executor(request_cpus=4) as tasks:
        first, second, third, fourth = (tasks.submit(gate("go"), number) for number in range(4))
        until(lambda: first.running() and len(queue()) == 4, "the first to run")
        assert (first.cancel(), second.running(), second.cancel()) == (False, False, True)
        assert second in wait([second], DEADLINE).done and len(queue()) == 3
        kuntur.connect().remove(str(third.job), reason="by hand")
        with pytest.raises(TaskError, match="was removed: by hand"):
            third.result(DEADLINE)
        unsent = tasks.submit(print)
        tasks.shutdown(wait=False, cancel_futures=True)
        assert (fourth.cancelled(), unsent.cancelled(), len(queue())) == (True, True, 1)
        write("go")
    assert first.result(0) == 0


@lab
@pytest.mark.filterwarnings("always:job .* requires false")
def test_a_long_map_is_few_clusters_and_a_timeout_removes_them(executor, recwarn):
    with executor(requirements="false") as tasks:
        results = tasks.map(abs, range(3000), timeout=0)
        until(lambda: len(queue()) == 3000, "the jobs")
        assert len({ad["ClusterId"] for ad in queue()}) < 300
        with pytest.raises(TimeoutError):
            next(results)
    assert [warning.category for warning in recwarn].count(kuntur.KunturWarning) == 1


@lab
@pytest.mark.parametrize("ending", ["future.result()", "with executor: future.result()", "pass"])
def test_ctrl_c_leaves_no_job(executor, ending):
    program = f"""
        import kuntur, signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        executor = kuntur.Executor(directory={str(executor.keywords["directory"])!r}, request_cpus=4)
        future, waiting = (executor.submit(time.sleep, 600) for _ in range(2))
        {ending}
    """
    with subprocess.Popen([sys.executable, write("main.py", program)], stderr=subprocess.PIPE) as child:
        until(lambda: queue(where="JobStatus == 2"), "a job to run")
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=DEADLINE)[1]


@lab
def test_a_program_waits_for_its_tasks_and_they_find_its_modules(executor):
    write("beside.py", "def greet(): print('hello')")
    program = f"""
        import kuntur, beside
        kuntur.Executor(directory={str(executor.keywords["directory"])!r}).submit(beside.greet)
    """
    assert (
        subprocess.check_output([sys.executable, write("main.py", program)], timeout=DEADLINE) == b"hello\n"
    )


@lab
def test_a_remote_client_outlasts_the_scheduler(net):
    server = net.start_server()
    net.start_worker("one")
    remote = kuntur.connect(token=net.remote_user().env["KUNTUR_POOL"])

    def copy():
        Path("out").write_text(Path("in").read_text())

    write("in", "text")
    with Executor(remote, transfer_input_files="in", transfer_output_files=["out"]) as tasks:
        tasks.submit(copy).result(DEADLINE)
    assert Path("out").read_text() == "text"
    with Executor(remote) as tasks:
        slow = tasks.submit(gate("go"), "late")
        until(slow.running, "the task to run")
        server.kill()
        write("go")
        server.start()
        failed = tasks.submit(int, "x")
    assert (slow.result(0), type(failed.exception(0)), list(remote.query())) == ("late", ValueError, [])

    jobs = remote.submit(shell="cat in", transfer_input_files="in", output="copy", spool=True)
    assert remote.wait(jobs)[0].succeeded and not Path("copy").exists()
    assert remote.retrieve(jobs) == 1 and Path("copy").read_text() == "text"


def test_a_warning_that_is_an_error_does_not_end_the_executor(executor, recwarn):
    warnings.simplefilter("error", kuntur.KunturWarning)
    with executor(request_cpus=999) as tasks:
        future = tasks.submit(int)
        until(lambda: recwarn.list or future.done(), "the pool's warning")
        assert future.cancel()
    assert "asks for 999 CPUs" in str(recwarn.pop().message)
