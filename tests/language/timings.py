"""Prints the figures of docs/performance.md. Run it as `python -m tests.language.timings`."""

import tempfile
import time
from pathlib import Path

from tests.language.submitting import echo

SUBMISSIONS = {
    "numbered": "arguments = $(Process)\noutput = out.$(Process)\nerror = err.$(Process)\nqueue 1000000",
    "rows": "arguments = $(name) $(flags)\noutput = $(name).out\nqueue name, flags from rows",
    "computed": "output = out.$INT(Process,%07d)\nqueue 1000000",
    "pairs": "".join(f"arguments = {number}\nqueue\n" for number in range(10_000)),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "rows").write_text("".join(f"sample{row}, --seed {row}\n" for row in range(1_000_000)))
        for name, lines in SUBMISSIONS.items():
            start = time.process_time()
            echo(directory, lines)
            print(f"{name:10}{time.process_time() - start:6.2f} s")


if __name__ == "__main__":
    main()
