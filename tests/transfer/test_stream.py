import errno
import os
import socket
import tempfile
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest

from kuntur.protocol.link import Hold
from kuntur.protocol.transfer import CHUNK_BYTES, Chunk, Done, Failed, File, Folder
from kuntur.system.wire import Broken, Wire
from kuntur.transfer import pipe
from kuntur.transfer.blocks import Inventory
from kuntur.transfer.errors import FileError
from kuntur.transfer.pipe import Pipe
from kuntur.transfer.receiving import ITEMS, Writer, write_stream
from kuntur.transfer.sending import Listing
from tests.support.pools import write


class Memory(dict):
    def folder(self, item):
        self[item.name] = None

    @contextmanager
    def file(self, item):
        with tempfile.TemporaryFile() as file:
            yield Writer(file.fileno())
            self[item.name] = os.pread(file.fileno(), 1000, 0)


def read(path, name=b"top", **options):
    return list(Listing().add(os.fsencode(path), name, **options).items(Inventory()))


def receive(items):
    ours, theirs = socket.socketpair()
    with Wire(theirs) as sender:
        for item in items:
            sender.send(item)
    with Pipe(ours) as receiver:
        return write_stream(receiver, sink := Memory()), sink


def test_a_tree_arrives_with_the_content_of_its_links_and_without_pipes_or_temporaries(tmp_path):
    write(tmp_path / "sub/file", "text")
    write(tmp_path / "empty")
    write(tmp_path / ".kuntur-1-0123456789abcdef", "half an output")
    write(tmp_path / ".kuntur-notes", "mine")
    (tmp_path / "link").symlink_to("sub")
    os.mkfifo(tmp_path / "pipe")

    result, files = receive([*read(tmp_path, b""), Done()])
    assert result == (Done(), 12)
    assert files == {
        b".kuntur-notes": b"mine",
        b"empty": b"",
        b"link": None,
        b"link/file": b"text",
        b"sub": None,
        b"sub/file": b"text",
    }


def test_only_a_program_is_made_executable(tmp_path):
    path = write(tmp_path / "file", mode=0o640)
    assert read(path)[0].mode == 0o640
    assert read(path, executable=True)[0].mode == 0o751


@pytest.mark.parametrize(
    ("make", "number", "words"),
    [
        (lambda path: None, errno.ENOENT, "No such file"),
        (lambda path: path.symlink_to("nothing"), errno.ENOENT, "a link to something that does not exist"),
        (lambda path: path.symlink_to("."), errno.ELOOP, "Too many levels"),
        (os.mkfifo, errno.EINVAL, "neither a file nor a directory"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, make, number, words):
    make(tmp_path / "bad")
    with pytest.raises(FileError, match=f"/bad: .*{words}") as caught:
        read(tmp_path / "bad")
    assert caught.value.number == number


def test_damaged_data_is_never_finished(tmp_path):
    start, chunk, end = read(write(tmp_path / "file", "text"))
    for items, words in (
        ([start, Chunk(chunk.digest, memoryview(b"test")), end, Done()], "checksum"),
        ([start, Chunk(chunk.digest, memoryview(b"text")), Done()], "checksum"),
        ([start, chunk], "closed"),
        ([Folder(b"top", 0o755), end], "without a name"),
    ):
        with pytest.raises(Broken, match=words):
            receive(items)


def test_the_senders_failure_ends_the_stream_even_within_a_file():
    failure = Failed(Hold("no", 13))
    assert receive([File(b"a", 0o644), failure]) == ((failure, 0), {})


def test_a_bad_link_in_a_directory_is_named_and_keeps_back_nothing_else(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for link, target in {"a": "nothing", "b": "b", "c": "pipe", "d": "/dev/null", "e": "z"}.items():
        (tmp_path / link).symlink_to(target)
    write(tmp_path / "z", "text")
    errors = []
    items = Listing(errors.append).add(os.fsencode(tmp_path), b"").items(Inventory())

    assert receive([*items, Done()])[1] == {b"d": b"", b"e": b"text", b"z": b"text"}
    assert [os.path.basename(error.path) for error in errors] == [b"a", b"b", b"c"]


@pytest.mark.parametrize("sending", [False, True])
def test_silence_breaks_a_pipe_and_keep_alives_do_not(monkeypatch, sending):
    now = [0.0]
    monkeypatch.setattr(pipe, "TICK_SECONDS", 0.001)
    monkeypatch.setattr(
        pipe, "time", SimpleNamespace(monotonic=lambda: now.append(now[-1] + 0.01) or now[-1])
    )
    ours, theirs = socket.socketpair()

    def stay_alive_for_a_while():
        if now[-1] < 30:
            other.keep_alive()

    with Pipe(theirs) as other, Pipe(ours, patience=10, on_tick=stay_alive_for_a_while, listens=True) as one:
        with pytest.raises(Broken, match="silent"):
            one.send(bytes(8 << 20)) if sending else one.receive(ITEMS)
        assert 30 < now[-1] < 45


@pytest.mark.parametrize(("mode", "is_torn"), [("r+b", True), ("wb", True), ("ab", False)])
def test_a_file_that_is_rewritten_while_it_is_read_is_not_finished(tmp_path, mode, is_torn):
    (path := tmp_path / "file").write_bytes(bytes(2 * CHUNK_BYTES))
    os.utime(path, (1000, 1000))
    items = Listing().add(os.fsencode(path), b"file").items(Inventory())
    next(items), next(items)
    with open(path, mode) as file:
        file.write(b"newer")
    with pytest.raises(FileError, match="rewritten") if is_torn else nullcontext():
        list(items)
