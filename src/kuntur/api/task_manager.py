"""The thread behind an Executor. It queues tasks in batches, follows their jobs and settles their futures."""

import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from warnings import showwarning

from kuntur.api import describing, submitting
from kuntur.api.errors import KunturWarning, NoPool, TaskError, warn
from kuntur.api.task_files import VARIABLE, TaskFiles
from kuntur.api.watching import PATIENCE_SECONDS
from kuntur.client.pool import Pool
from kuntur.client.spool import fetch_outputs
from kuntur.errors import KunturError
from kuntur.language.submit.clusters import Options
from kuntur.protocol.api import IDS_MAX, Act, HistoryQuery, JobId, JobQuery, Selection
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update

T = TypeVar("T")

ATTRIBUTE = "KunturExecutor"
# A batch goes once no task has come for the first of these, or its oldest has waited for the second.
PAUSE_SECONDS = 0.02
BATCH_SECONDS = 1.0
RETRY_SECONDS = 0.2


class Task(Future[Any]):
    """A task that `is_chunk` has a list of results."""

    def __init__(self, manager: "Manager", number: int, *, is_chunk: bool) -> None:
        super().__init__()
        self.number = number
        self.is_chunk = is_chunk
        self.job: JobId | None = None
        self._manager = manager

    def cancel(self) -> bool:
        self._manager.cancel([self])
        return self.cancelled()


class Manager:
    """Whoever takes a task out of `_unsent` or `_sent` settles it, with no lock held for its callbacks.

    `_lock` guards the two tables. `_turn` keeps a cancellation apart from a submission and from updates.
    """

    def __init__(
        self, pool: Pool, files: TaskFiles, commands: list[tuple[str, str]], warned: list[str]
    ) -> None:
        mark = f'"{os.urandom(8).hex()}"'
        self.has_ended = threading.Event()
        self.thread = threading.Thread(target=self._run, name="kuntur-executor", daemon=True)
        self._pool = pool
        self._files = files
        self._commands = [*commands, (f"+{ATTRIBUTE}", mark)]
        self._warned = set(map(_gist, warned))
        self._cwd = os.getcwd()
        self._spools = pool.connection.home is None
        self._ours = Selection(constraint=f"{ATTRIBUTE} == {mark}")
        self._lock = threading.Lock()
        self._turn = threading.Lock()
        self._unsent: dict[int, Task] = {}
        self._sent: dict[JobId, Task] = {}
        self._first_came = self._last_came = 0.0
        self._is_closed = self._is_abandoned = False
        self._failure = ""
        # Unlike an Event, a finalizer may ring it at any point of any thread. It brings tasks to cancel.
        self._bell: SimpleQueue[list[Task]] = SimpleQueue()
        self._feed = pool.follow(self._ours, patience=PATIENCE_SECONDS, wake=self._ring)
        try:
            self._feed.present()
        except BaseException:
            self._feed.close()
            raise
        self.thread.start()

    def check_open(self) -> None:
        if self._failure:
            raise TaskError(self._failure)
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(self, task: Task) -> None:
        with self._lock:
            self.check_open()
            self._last_came = time.monotonic()
            if not self._unsent:
                self._first_came = self._last_came
                self._ring()
            self._unsent[task.number] = task

    def close(self) -> None:
        self._is_closed = True
        self._ring()

    def abandon(self) -> None:
        """Has the thread remove every job, running or not."""
        self._is_abandoned = True
        self.close()

    def tasks(self) -> list[Task]:
        with self._turn, self._lock:
            return [*self._unsent.values(), *self._sent.values()]

    def cancel(self, tasks: Iterable[Task]) -> None:
        """Only the pool can tell whether a job has started, so it decides."""
        if not (tasks := [task for task in tasks if not task.running() and not task.done()]):
            return
        with self._turn:
            with self._lock:
                cancelled = [task for task in tasks if self._unsent.pop(task.number, None)]
                # One that has been heard of meanwhile counts as running, and is `_hear`'s to settle.
                idle = [task.job for task in tasks if task.job in self._sent and not task.running()]
            with suppress(NoPool):
                for start in range(0, len(idle), IDS_MAX):
                    removed = self._remove_unstarted(idle[start : start + IDS_MAX])
                    with self._lock:
                        cancelled += [self._sent.pop(job) for job in removed]
        for task in cancelled:
            self._settle(task, None)
        self._ring()

    def cancel_soon(self, tasks: list[Task]) -> None:
        """For finalizers, which must take no lock."""
        self._bell.put(tasks)

    def _remove_unstarted(self, jobs: list[JobId]) -> list[JobId]:
        idle = Selection(jobs, constraint="JobStatus == 1 && NumJobStarts == 0")
        done = self._pool.act(Act("remove", idle, "its future was cancelled")).done
        if done in (0, len(jobs)):
            return jobs[:done]
        removed = Selection(jobs, constraint="JobStatus == 3 && NumJobStarts == 0")
        answer = self._pool.history(HistoryQuery(removed, []))
        return [JobId(rows.cluster, proc) for rows in answer for proc in rows.procs()]

    def _ring(self) -> None:
        self._bell.put([])

    def _run(self) -> None:
        try:
            while not self._is_abandoned and not self._is_finished():
                self.cancel(self._sleep())
                if self._seconds_to_batch() == 0 and not self._is_abandoned:
                    self._send()
                if updates := self._feed.take(0):
                    self._hear(updates)
                    self._ring()  # The feed gives its failure only once it has nothing else.
        except BaseException as error:  # Whatever it is, no future may be left waiting.
            self._failure = (
                f"The executor has given up: {error if isinstance(error, KunturError) else repr(error)}"
            )
        finally:
            try:
                self._clear_up()
            finally:
                self.has_ended.set()

    def _is_finished(self) -> bool:
        with self._lock:
            return self._is_closed and not self._unsent and not self._sent

    def _sleep(self) -> list[Task]:
        unwanted: list[Task] = []
        with suppress(Empty):
            unwanted += self._bell.get(timeout=self._seconds_to_batch())
            while True:
                unwanted += self._bell.get_nowait()
        return unwanted

    def _seconds_to_batch(self) -> float | None:
        due = min(self._last_came + PAUSE_SECONDS, self._first_came + BATCH_SECONDS)
        return max(0.0, due - time.monotonic()) if self._unsent else None

    def _send(self) -> None:
        warnings: list[str] = []
        with self._turn:
            with self._lock:
                batch = list(self._unsent.values())
            options = Options(
                commands=self._commands,
                items=describing.items(1, ({VARIABLE: task.number} for task in batch)),
            )
            refusal = None
            try:
                submission = submitting.Batch(self._pool, warnings.append, spool=self._spools, cwd=self._cwd)
                specs = submission.add("", options)
                submission.commit()
            except KunturError as error:
                refusal = f"The task could not be submitted. {error}"
            with self._lock:
                for proc, task in enumerate(batch):
                    del self._unsent[task.number]
                    if refusal is None:
                        task.job = JobId(specs[0].cluster, proc)
                        self._sent[task.job] = task
                self._first_came = time.monotonic()
        for task in batch if refusal else ():
            self._settle(task, TaskError(refusal))
        for warning in warnings if batch else ():
            if _gist(warning) not in self._warned:
                self._warned.add(_gist(warning))
                _warn(warning)

    def _hear(self, updates: list[Update]) -> None:
        over: dict[JobId, tuple[Task, Update]] = {}
        with self._turn, self._lock:
            for update in updates:
                is_over = update.has_ended or update.status in (Status.HELD, Status.REMOVED)
                for proc in range(update.start, update.stop) if update.status is not Status.IDLE else ():
                    job = JobId(update.cluster, proc)
                    if job not in self._sent or job in over:
                        continue
                    if not (task := self._sent[job]).running():
                        task.set_running_or_notify_cancel()
                    if is_over:
                        over[job] = (task, update)
        staying = [job for job, (_, update) in over.items() if not update.has_left]
        for start in range(0, len(staying), IDS_MAX):
            jobs = Selection(staying[start : start + IDS_MAX])
            if self._spools:
                self._patiently(partial(self._fetch, jobs))
            self._patiently(partial(self._pool.act, Act("remove", jobs, "its executor is done with it")))
        for job, (task, update) in over.items():
            results, error = self._outcome(task, update)
            with self._lock:
                del self._sent[job]
            self._settle(task, error, results)

    def _fetch(self, jobs: Selection) -> None:
        fetch_outputs(self._pool.connection, list(self._pool.jobs(JobQuery(jobs))))

    def _patiently(self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._is_abandoned and time.monotonic() < deadline:
            with suppress(NoPool):
                return call()
            time.sleep(RETRY_SECONDS)
        return call()

    def _outcome(self, task: Task, update: Update) -> tuple[list[Any], BaseException | None]:
        if update.status is not Status.COMPLETED:
            text = f"was {update.status.name.lower()}: {update.reason.rstrip('.')}."
        elif update.signal is not None:
            name = f" ({signal.Signals(update.signal).name})" if update.signal in set(signal.Signals) else ""
            text = f"was killed by signal {update.signal}{name}."
        else:
            return self._files.read(task.number, str(task.job), update.exit_code)
        return [], self._files.failure(task.number, str(task.job), text)

    def _settle(self, task: Task, error: BaseException | None, results: list[Any] | None = None) -> None:
        """With neither an error nor results, it cancels the task if it can."""
        self._files.finish(task.number)
        if error is not None:
            task.set_exception(error)
        elif results is not None:
            task.set_result(results if task.is_chunk else results[0])
        elif Future.cancel(task):
            task.set_running_or_notify_cancel()
        else:
            task.set_exception(TaskError(f"The task of job {task.job} was removed while it ran."))

    def _clear_up(self) -> None:
        self._feed.close()
        with self._turn, self._lock:
            self._is_closed = True
            left = [*self._unsent.values(), *self._sent.values()]
            self._unsent, self._sent = {}, {}
        try:
            # By their mark, since a submission that was cut off may have been queued all the same.
            self._pool.act(Act("remove", self._ours, "its executor has stopped"))
        except KunturError as error:
            if left:
                _warn(f"{error} Remove the tasks with: kuntur rm -constraint '{self._ours.constraint}'")
        finally:
            for task in left:
                self._settle(task, TaskError(self._failure) if self._failure else None)
            self._files.delete()


def _warn(text: str) -> None:
    """Where warnings are errors, this thread has no caller to raise one to, and the tasks must go on."""
    try:
        warn(text)
    except KunturWarning as warning:
        showwarning(warning, KunturWarning, __file__, 0)


def _gist(warning: str) -> str:
    """What is the same when the pool says it of each cluster."""
    return re.sub(r"[0-9]+|, and [0-9,]+ more.*", "", warning)
