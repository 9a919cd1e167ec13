"""Checks, inside Windows Python, what no job or command brings about on demand. The folder has actor.exe."""

import os
import subprocess
import threading
import time
from pathlib import Path

from kuntur.language.submit.files import absolute
from kuntur.protocol.keeper import Launch, Program
from kuntur.system import native
from kuntur.system.logs import LogFile
from kuntur.system.windows import files
from kuntur.worker.keeper.windows.job_objects import JobObject
from kuntur.worker.keeper.windows.tree import Tree


def a_log_that_somebody_reads_loses_no_lines():
    log = LogFile("log", 1)
    log.write("one\n")
    with open("log"):
        log.write("two\n")
    log.write("three\n")
    assert (Path("log.1").read_text(), Path("log").read_text()) == ("one\ntwo\n", "three\n")


def shares_and_paths_without_a_drive_are_absolute():
    assert absolute("C:\\w", "//host/share//a") == "//host/share/a"
    before, os.path.isabs = os.path.isabs, lambda path: path[1:3] in (":/", ":\\")  # As in Python 3.13.
    assert absolute("C:\\w", "/dev/null") == "/dev/null"
    os.path.isabs = before


def a_job_that_the_worker_kills_does_not_seem_to_have_ended_before():
    arguments = [b"actor.exe", b"actor tick nul never"]
    program = Program(os.fsencode(os.path.abspath("actor.exe")), arguments, {}, b".", *[b"nul"] * 3)
    tree = Tree(Launch(1, float("inf"), program, 0), tag := os.getpid(), lambda: None)
    turn_began = native.boot_time() - 1
    while not tree.begin(turn_began):
        assert not tree.is_gone(turn_began), tree.finish(turn_began)
        time.sleep(0.01)
    fenced = native.boot_time()
    JobObject.open(tag).kill()
    while not tree.is_gone(turn_began):
        time.sleep(0.01)
    assert tree.finish(turn_began).at >= fenced


def a_program_that_is_still_loaded_is_deleted_in_the_end():
    files.SHARING_SECONDS = 120
    with subprocess.Popen(["actor.exe", "tick", "ticks", "stop"]):
        while not os.path.exists("ticks"):
            time.sleep(0.01)
        threading.Timer(0.3, Path("stop").touch).start()
        native.remove_file("actor.exe")


a_log_that_somebody_reads_loses_no_lines()
shares_and_paths_without_a_drive_are_absolute()
a_job_that_the_worker_kills_does_not_seem_to_have_ended_before()
a_program_that_is_still_loaded_is_deleted_in_the_end()
