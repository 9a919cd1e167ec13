"""`Executor`, which runs Python functions as jobs."""

import atexit
import concurrent.futures
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count, islice
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeVar

from kuntur.api import describing, submitting
from kuntur.api.describing import Command
from kuntur.api.errors import TaskError, warn
from kuntur.api.pool import Pool, connect
from kuntur.api.task_files import VARIABLE, TaskFiles
from kuntur.api.task_manager import Manager, Task
from kuntur.errors import KunturError
from kuntur.language.submit.clusters import Options
from kuntur.language.submit.program import Universe

P = ParamSpec("P")
T = TypeVar("T")

_managers: weakref.WeakKeyDictionary[Manager, int] = weakref.WeakKeyDictionary()


class Executor(concurrent.futures.Executor):
    """Runs each call as a job with the given submit `commands`, in `pool` or the one that `connect` finds.

    Workers need a Python of this minor version: this one's path, unless `python` names another. Tasks and
    results pass through a temporary folder in `directory`.
    """

    def __init__(
        self,
        pool: Pool | None = None,
        *,
        python: str | os.PathLike[str] | None = None,
        directory: str | os.PathLike[str] | None = None,
        attributes: Mapping[str, object] | None = None,
        **commands: Command,
    ) -> None:
        if not isinstance(pool, Pool | None) or "max_workers" in commands:
            raise TypeError(
                "an Executor takes a Pool, which decides how many tasks run: see concurrency_limits"
            )
        client = (pool or connect())._client
        self._numbers = count(1)
        self._files = TaskFiles(directory)
        try:
            self._files.add_program()
            own = self._files.commands(os.fspath(python or sys.executable), commands)
            described = describing.commands(own, attributes)
            self._manager = Manager(client, self._files, described, self._check(described))
        except BaseException:
            self._files.delete()
            raise
        _managers[self._manager] = os.getpid()
        weakref.finalize(self, self._manager.close).atexit = False

    def _check(self, commands: list[tuple[str, str]]) -> list[str]:
        """Has mistakes in the commands show now, and in the caller's thread. Returns the warnings."""
        self._files.write(0, None)
        warnings: list[str] = []
        options = Options(commands=commands, items=describing.items(1, [{VARIABLE: 0}]))
        (spec,) = submitting.dry_run(options, warnings.append)
        if spec.ad["JobUniverse"] != str(Universe.VANILLA.value):
            raise KunturError(
                "An Executor's jobs need a sandbox each. Use the vanilla or container universe."
            )
        for warning in warnings:
            warn(warning)
        return warnings

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """The function and its arguments are pickled before this returns."""
        return self._add(fn, [args], kwargs, is_chunk=False)

    def _add(
        self, function: object, calls: list[tuple[Any, ...]], keywords: Mapping[str, Any], *, is_chunk: bool
    ) -> Task:
        self._manager.check_open()
        task = Task(self._manager, next(self._numbers), is_chunk=is_chunk)
        try:
            self._files.write(task.number, (function, calls, keywords))
        except TaskError as error:
            self._files.finish(task.number)
            task.set_exception(error)
        else:
            self._manager.add(task)
        return task

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """One job makes `chunksize` calls. Stopping the iteration removes the jobs that have not started."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls, tasks = zip(*iterables, strict=False), []
        while chunk := list(islice(calls, chunksize)):
            tasks.append(self._add(fn, chunk, {}, is_chunk=True))
        return _results(self._manager, tasks[::-1], deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ctrl-C while it waits removes all the jobs."""
        self._manager.close()
        if cancel_futures:
            self._manager.cancel(self._manager.tasks())
        if wait:
            _await(self._manager)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Literal[False]:
        if isinstance(error, KeyboardInterrupt):
            self._manager.abandon()
        self.shutdown()
        return False


def _results(manager: Manager, last_first: list[Task], deadline: float | None) -> Iterator[Any]:
    try:
        while last_first:
            results = last_first[-1].result(None if deadline is None else deadline - time.monotonic())
            last_first.pop()
            yield from results
    finally:
        manager.cancel_soon(last_first)


def _await(manager: Manager) -> None:
    if threading.current_thread() is manager.thread:  # A future's callback has called `shutdown`.
        return
    try:
        manager.has_ended.wait()
    except KeyboardInterrupt:
        manager.abandon()
        manager.has_ended.wait()
        raise


@atexit.register
def _finish_all() -> None:
    """As with Python's own executors, a program waits for its tasks, unless it is Ctrl-C that ends it."""
    managers = [manager for manager, pid in _managers.items() if pid == os.getpid()]
    try:
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            for manager in managers:
                manager.close()
                manager.has_ended.wait()
    finally:
        for manager in managers:
            manager.abandon()
        for manager in managers:
            manager.has_ended.wait()
