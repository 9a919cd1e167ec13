import pytest

from kuntur.protocol.transfer import CHUNK_BYTES
from kuntur.transfer.blocks import read_block


@pytest.mark.parametrize("size", [0, 1, 100, CHUNK_BYTES, CHUNK_BYTES + 1])
@pytest.mark.parametrize("error", [-CHUNK_BYTES * 2, -100, -1, 0, 1, CHUNK_BYTES])
def test_a_block_is_whole_though_its_file_has_grown_or_shrunk(tmp_path, size, error):
    (path := tmp_path / "file").write_bytes(content := b"x" * size)
    with path.open("rb") as file:
        assert read_block(file.fileno(), 0, size + error) == content[:CHUNK_BYTES]
