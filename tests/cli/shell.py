"""A user at a shell. Commands run in this process, which spares each the interpreter's start."""

import shlex
from pathlib import Path
from typing import NamedTuple

from kuntur.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, line):
        status = main(shlex.split(line))
        return Result(status, *self._capsys.readouterr())

    def out(self, line):
        result = self.run(line)
        assert result.status == 0, result
        return result.out

    def submit(self, *lines):
        write_submit_file(*lines)
        return int(self.out("submit -terse job.sub").partition(".")[0])


def write_submit_file(*lines):
    Path("job.sub").write_text("\n".join(["log = job.log", *lines, ""]))
