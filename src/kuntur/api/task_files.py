"""The folder through which an Executor's tasks leave and their outcomes come back."""

import marshal
import os
import pickle
import py_compile
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from glob import glob
from types import CodeType
from typing import IO, Any

import cloudpickle  # type: ignore[import-untyped]

from kuntur.api import describing, task_program
from kuntur.api.describing import Command, literal
from kuntur.api.errors import TaskError
from kuntur.errors import KunturError
from kuntur.language.submit.commands import COMMAND_BY_KEY
from kuntur.language.values import unquoted

VARIABLE = "kuntur_task"
STDERR_LINES = 20
STDERR_BYTES = 4096

_BUNDLE = "kuntur-task.zip"
_RESULT = "kuntur-result"
_SUFFIXES = ("task", "result", "out", "err")
# These would contradict the Executor's own commands, or count on a hold that does not fail the task.
_RESERVED = ("shell", "hold", "periodic_release", "leave_in_queue", "output_destination", "output_directory")
_ADDED_TO = {"transfer_input_files": ",", "transfer_output_files": ",", "transfer_output_remaps": ";"}


class RemoteTraceback(Exception):
    """The cause of an exception that came from a worker, so that Python prints both tracebacks."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        """Some releases of cloudpickle drop the name of a function's file, which a traceback needs."""
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class TaskFiles:
    def __init__(self, parent: str | os.PathLike[str] | None) -> None:
        try:
            self._folder = os.path.abspath(tempfile.mkdtemp(prefix="kuntur-executor-", dir=parent))
        except OSError as error:
            raise KunturError(
                f"Cannot make a folder for the tasks: {error}. Give another directory=."
            ) from None

    def add_program(self) -> None:
        """Our own cloudpickle goes along, compiled, so that workers need none and tasks start sooner."""
        with zipfile.ZipFile(os.path.join(self._folder, _BUNDLE), "w", strict_timestamps=False) as bundle:
            bundle.write(task_program.__file__, "__main__.py")
            library, compiled = os.path.dirname(cloudpickle.__file__), os.path.join(self._folder, "compiled")
            for name in glob("*.py", root_dir=library):
                py_compile.compile(os.path.join(library, name), compiled, doraise=True)
                bundle.write(compiled, f"cloudpickle/{name}c")

    def commands(self, python: str, given: Mapping[str, Command]) -> dict[str, Command]:
        """The caller's submit commands, with those that run the task whose number is $(VARIABLE)."""
        folder, task = literal(os.path.join(self._folder, "")), f"$({VARIABLE})"
        program = [literal(python)] if os.path.isabs(python) else ["/usr/bin/env", literal(python)]
        commands: dict[str, Command] = {
            "executable": program[0],
            "arguments": [*program[1:], _BUNDLE, f"{task}.task", _RESULT],
            "output": f"{folder}{task}.out",
            "error": f"{folder}{task}.err",
            "transfer_executable": False,
            "should_transfer_files": "YES",
            "transfer_input_files": [folder + _BUNDLE, f"{folder}{task}.task"],
            "transfer_output_files": [_RESULT],
            "transfer_output_remaps": {_RESULT: f"{folder}{task}.result"},
        }
        taken = {*commands, *_RESERVED}
        for name, value in given.items():
            known = COMMAND_BY_KEY.get(name.lower(), name)
            if value is None:
                continue
            if known in _ADDED_TO:
                parts = (unquoted(describing.command(known, part)) for part in (commands[known], value))
                commands[known] = f'"{_ADDED_TO[known].join(filter(None, parts))}"'
            elif known in taken:
                raise TypeError(f"an Executor decides {name} for its jobs: leave it out")
            else:
                commands[name] = value
        return commands

    def write(self, number: int, work: object) -> None:
        try:
            with open(self._path(number, "task"), "wb") as file:
                pickle.dump((task_program.python_version(), _own_module_folders()), file, protocol=4)
                _Pickler(file).dump(work)
        except Exception as error:
            raise TaskError(f"The function and its arguments could not be pickled: {error}.") from error

    def read(self, number: int, job: str, exit_code: int | None) -> tuple[list[Any], BaseException | None]:
        """The results of a task that has exited, or else its exception."""
        outcome, text = task_program.FAILED, f"exited with code {exit_code} and gave no result."
        try:
            with open(self._path(number, "result"), "rb") as file:
                outcome, text = pickle.load(file)
                value = None if outcome == task_program.FAILED else pickle.load(file)
            if outcome == task_program.RAISED:
                assert isinstance(value, BaseException)
                BaseException.__setattr__(value, "__cause__", RemoteTraceback(f"job {job}\n{text.rstrip()}"))
        except Exception as error:
            if outcome != task_program.FAILED:
                text = f"{outcome} something that cannot be unpickled here: {error!r}.\n{text}"
            return [], self.failure(number, job, text)
        if value is None:
            return [], self.failure(number, job, text)
        self._pass_on(number, "err", sys.stderr)
        return ([], value) if isinstance(value, BaseException) else (value, None)

    def failure(self, number: int, job: str, text: str) -> TaskError:
        """`text` completes "The task ..."."""
        message = f"The task of job {job} {text.rstrip()}"
        with suppress(OSError), open(self._path(number, "err"), "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - STDERR_BYTES))
            if lines := file.read().decode(errors="replace").strip().splitlines()[-STDERR_LINES:]:
                message += "\nThe end of its stderr:" + "".join(f"\n| {line}" for line in lines)
        return TaskError(message)

    def finish(self, number: int) -> None:
        self._pass_on(number, "out", sys.stdout)
        for suffix in _SUFFIXES:
            with suppress(OSError):
                os.unlink(self._path(number, suffix))

    def delete(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _pass_on(self, number: int, suffix: str, stream: IO[str] | None) -> None:
        with suppress(OSError, ValueError), open(self._path(number, suffix), errors="replace") as file:
            if stream:
                shutil.copyfileobj(file, stream)

    def _path(self, number: int, suffix: str) -> str:
        return os.path.join(self._folder, f"{number}.{suffix}")


def _own_module_folders() -> list[str]:
    """The script's folder and the like, which a worker may share. Python's own are the worker's affair."""
    pythons = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    folders = map(os.path.abspath, sys.path)
    return [
        folder for folder in folders if not folder.startswith(pythons) and not folder.endswith("-packages")
    ]
