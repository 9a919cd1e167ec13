"""A porter's look at checkpoint files, and its copy of them, with real files and processes."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from kuntur.protocol.porter import Copy, Look
from kuntur.worker.keeper import processes
from kuntur.worker.porter import copying, disk, looking
from tests.support.pools import DEADLINE, write

TAG = processes.tag_for(1, os.getpid())


@pytest.fixture
def box(tmp_path):
    write(tmp_path / "box" / "dump", "state")
    return tmp_path / "box"


def look(box, listed=None, baseline=None, **options):
    return looking.look(Look(bytes(box), listed, baseline or {}, [b"program"], **options), lambda: False)


def copy(box, sight, number, unchanged=(), is_unwanted=lambda: False):
    target, previous = (bytes(box.parent / str(each)) for each in (number, number - 1))
    copying.copy(Copy(bytes(box), sight, target, previous, list(unchanged)), is_unwanted)
    return box.parent / str(number)


@contextmanager
def job(box, code):
    """It does `code`, and then ends when its input does."""
    wear = f"import mmap, os, resource, sys; resource.setrlimit({processes.RLIMIT_LOCKS}, ({TAG}, -1))"
    line = [sys.executable, "-ISuc", f"{wear}\n{code}\nprint(); sys.stdin.read()"]
    with subprocess.Popen(line, cwd=box, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


def test_which_files_are_found(box):
    for name in ("input", "program", "_condor_stdout", "deep/er/file"):
        write(box / name, "text")
    (box / "deep/loop").symlink_to(box / "deep")
    (box / "nowhere").symlink_to("missing")
    os.mkfifo(box / "pipe")
    given = (box / "input").stat()
    baseline = {b"input": (given.st_ino, given.st_size, given.st_mtime_ns)}
    assert look(box, baseline=baseline).files.keys() == {b"dump", b"_condor_stdout"}
    sight = look(box, [b"deep", b"later"])
    assert (sight.files.keys(), sight.absent) == ({b"deep/er/file", b"_condor_stdout"}, [b"later"])


@pytest.mark.parametrize(
    ("code", "writing"),
    [
        ("a = open('dump'); b = open('_condor_stdout', 'w'); c = open('../dump', 'w')", b""),
        ("file = open('dump', 'a')", b"dump"),
        ("os.link('dump', '../alias'); file = open('../alias', 'a')", b"dump"),
        ("view = mmap.mmap(os.open('dump', os.O_RDWR), 0); os.closerange(3, 9)", b"dump"),
        ("view = mmap.mmap(os.open('dump', os.O_RDONLY), 0, access=mmap.ACCESS_COPY)", b""),
    ],
)
def test_who_could_be_writing(box, code, writing):
    with job(box, code):
        assert look(box, tag=TAG).writing == writing
        assert not look(box, tag=TAG + 1).writing


def test_a_patient_look_waits_for_the_file_to_be_closed(box):
    with job(box, "file = open('dump', 'a')") as process:
        threading.Timer(0.1, process.stdin.close).start()
        assert not look(box, tag=TAG, patience=DEADLINE).writing


def test_a_patient_look_tells_a_file_that_is_replaced_from_one_that_is_rewritten(box):
    def watch(step, patience):
        done = threading.Event()

        def keep_writing():
            while not done.wait(0.01):
                step()

        (writer := threading.Thread(target=keep_writing)).start()
        try:
            return look(box, [b"dump"], patience=patience, sizes={b"dump": 100}).replaced
        finally:
            done.set()
            writer.join()

    assert watch(lambda: write(box / "new", "short").rename(box / "dump"), DEADLINE) == [b"dump"]
    assert watch(lambda: write(box / "dump", "short"), 0.2) == []


def test_a_copy_keeps_paths_modes_and_dates_and_shares_what_has_not_changed(box):
    os.utime(write(box / "deep/tool", "old", 0o750), (1000, 1000))
    (box / "deep/empty").mkdir()
    first = copy(box, look(box, [b"deep", b"dump"]), 1)
    write(box / "dump", "newer")
    second = copy(box, look(box, [b"deep", b"dump"]), 2, [b"deep/tool"])
    assert [(each / "dump").read_text() for each in (first, second)] == ["state", "newer"]
    tool = (second / "deep/tool").stat()
    assert (tool.st_mtime, tool.st_mode & 0o777, tool.st_nlink) == (1000, 0o750, 2)
    assert (second / "deep/empty").is_dir()


def test_a_copy_of_files_that_have_changed_fails_and_leaves_nothing(box):
    sight = look(box)
    write(box / "dump", "half")
    with pytest.raises(OSError, match="dump cannot be copied"):
        copy(box, sight, 1)
    assert os.listdir(box.parent) == ["box"]


def test_measuring_follows_no_link(box):
    write(box.parent / "outside/big", "x" * 10_000)
    (box / "link").symlink_to("../outside")
    assert disk.disk_kib(bytes(box)) == 1
