"""docs/dags.md: its example works, and it has every command."""

import os
import re
import subprocess
from pathlib import Path

from kuntur.language.dag.reader import USAGES
from tests.support.pools import DEADLINE, KUNTUR, write

PAGE = (Path(__file__).parents[2] / "docs" / "dags.md").read_text()


def test_the_example_runs(pool):
    for text, name in re.findall(r"```text\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        write(name, text)
    commands = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    path = f"{Path(KUNTUR[0]).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", commands],
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    assert (done.returncode, done.stdout.splitlines()[-2:]) == (0, ["left", "right"]), done.stderr
    assert "WARNING" not in done.stderr


def test_every_command_is_there():
    assert [usage for usage in USAGES.values() if not re.search(rf"[`\[ ]{usage.split()[0]}\b", PAGE)] == []
