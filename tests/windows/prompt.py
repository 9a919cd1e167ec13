"""Runs one command for each line of input, since Python takes seconds to start under Wine."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout

from kuntur.cli.main import main

for line in sys.stdin:
    with redirect_stdout(said := io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")), redirect_stderr(said):
        status = main(json.loads(line))
    said.seek(0)
    print(json.dumps([status, said.read()]), flush=True)
