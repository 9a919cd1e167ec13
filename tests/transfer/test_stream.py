import errno
import io
import os
import socket
from contextlib import contextmanager

import pytest

from kuntur.protocol.link import Hold
from kuntur.protocol.transfer import Chunk, Done, Failed, File, Folder
from kuntur.system.wire import Broken, Wire
from kuntur.transfer.stream import FileError, read_tree, write_stream
from tests.support.pools import write


class Memory(dict):
    def folder(self, item):
        self[item.name] = None

    @contextmanager
    def file(self, item):
        yield (file := io.BytesIO())
        self[item.name] = file.getvalue()


def read(path, name=b"top", **options):
    return list(read_tree(os.fsencode(path), name, **options))


def receive(items):
    ours, theirs = socket.socketpair()
    with Wire(theirs) as sender:
        for item in items:
            sender.send(item)
    with Wire(ours) as receiver:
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
    start, _, end = read(write(tmp_path / "file", "text"))
    for items, words in (
        ([start, Chunk(memoryview(b"test")), end, Done()], "checksum"),
        ([start, Chunk(memoryview(b"text")), Done()], "checksum"),
        ([start, Chunk(memoryview(b"te"))], "closed"),
        ([Folder(b"top", 0o755), end], "without a name"),
    ):
        with pytest.raises(Broken, match=words):
            receive(items)


def test_the_senders_failure_ends_the_stream_even_within_a_file():
    failure = Failed(Hold("no", 13))
    assert receive([File(b"a", 0o644), failure])[0] == (failure, 0)
