import os

from kuntur.courier import digests
from kuntur.transfer.blocks import digest_of
from tests.support.pools import until, write


def test_a_settled_file_is_hashed_once_until_it_changes(tmp_path, monkeypatch):
    memory, path = digests.Digests(), write(tmp_path / "input", "one")

    def look():
        blocks_read = []
        return memory.of(os.fsencode(path), lambda: blocks_read.append(1)), len(blocks_read)

    monkeypatch.setattr(digests, "SETTLED_SECONDS", 1e6)
    assert look() == look() == (digest_of(b"one"), 1)
    monkeypatch.setattr(digests, "SETTLED_SECONDS", -1)
    assert [look()[1], look()[1]] == [1, 0]

    before = path.stat()
    until(
        lambda: path.write_text("two") and path.stat().st_ctime_ns != before.st_ctime_ns, "the clock to tick"
    )
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert look() == (digest_of(b"two"), 1)
