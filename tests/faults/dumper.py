"""A program that knows nothing of Kuntur, and rewrites its dump for ever: dumper.py STYLE SHARED."""

import os
import sys
import time

PIECES, PIECE = 5, 20_000
style, shared = sys.argv[1:]


def note(text):
    with open(f"{shared}/journal", "a") as journal:
        journal.write(f"{style} {text} {time.time()}\n")


def piece(step):
    return f"{step:09}\n" * PIECE


def rewrite(step):
    if style == "pieces":
        for number in range(PIECES):
            with open("dump", "a" if number else "w") as file:
                file.write(piece(step))
            time.sleep(0.05)
        time.sleep(1.5)
        return
    # This leaves the file at its full size, with old and new mixed, for five sixths of the time.
    with open("new" if style == "atomic" else "dump", "r+" if style == "held" and step > 1 else "w") as file:
        for _ in range(PIECES):
            file.write(piece(step))
            file.flush()
            time.sleep(0.1)
    if style == "atomic":
        os.rename("new", "dump")
    time.sleep(0.1)


step = 0
if os.path.exists("dump"):
    with open("dump") as file:
        text = file.read()
    step = int(text[:9] or 0)
    note(f"resumed {step}" if text == piece(step) * PIECES else "torn 0")
while not os.path.exists(f"{shared}/go"):
    step += 1
    rewrite(step)
    note(f"wrote {step}")
