import errno
import os
import stat

import pytest

from kuntur.protocol.courier import Cargo
from kuntur.protocol.transfer import LARGE_BYTES, File, Folder, WriteOutputs
from kuntur.transfer import outputs
from kuntur.transfer.errors import FileError
from kuntur.transfer.temporaries import Temporaries


def name(chosen, below=""):
    return os.fsencode(chosen) + b"\0" + os.fsencode(below)


def stage(*files, run=1):
    sink = Temporaries(WriteOutputs(run, "salt"))
    for each in files:
        with sink.file(File(each, 0o644)) as file:
            file.write(b"new")
    return sink.sync()


def make_folder(each, mode=0o755):
    Temporaries(WriteOutputs(1, "salt")).folder(Folder(each, mode))


def test_the_old_file_stays_until_publication_which_can_be_replayed(tmp_path):
    (tmp_path / "a").write_text("old")
    renames = stage(name(tmp_path / "a"), name(tmp_path, "deep/b"))
    assert (tmp_path / "a").read_text() == "old" and not (tmp_path / "deep/b").exists()

    outputs.publish(renames[:1])
    outputs.publish(renames)
    outputs.publish(renames)
    assert (tmp_path / "a").read_text() == (tmp_path / "deep/b").read_text() == "new"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "deep"]


def test_a_second_try_reuses_its_temporaries_and_another_run_does_not(tmp_path):
    first, again, other = (stage(name(tmp_path / ("n" * 255)), run=run) for run in (1, 1, 2))
    assert first[0].temporary == again[0].temporary != other[0].temporary
    outputs.discard(first + other)
    assert os.listdir(tmp_path) == []


def test_a_deleted_temporary_is_not_taken_for_delivered(tmp_path):
    renames = stage(name(tmp_path / "a"))
    outputs.discard(renames)
    with pytest.raises(FileError, match="/a: No such file"):
        outputs.publish(renames)


def test_the_replay_of_a_failed_publication_fails_too(tmp_path):
    renames = stage(name(tmp_path / "a"))
    (tmp_path / "a").mkdir()
    for _ in range(2):
        with pytest.raises(FileError, match="/a: Is a directory"):
            outputs.publish(renames)
        outputs.discard(renames)


def test_a_link_that_the_user_named_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("real")
    outputs.publish(stage(name(tmp_path / "link")))
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"


def test_a_link_that_the_worker_named_is_not_followed(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "folder").symlink_to("outside")
    (tmp_path / "file").symlink_to("outside/file")
    with pytest.raises(FileError, match="folder: a link or a file is in the way"):
        stage(name(tmp_path, "folder/x"))
    outputs.publish(stage(name(tmp_path, "file")))
    assert os.listdir(tmp_path / "outside") == [] and (tmp_path / "file").read_text() == "new"


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileError, match="pipe: it is not a regular file"):
        stage(name(tmp_path / "pipe"))


def test_a_file_in_the_place_of_an_empty_directory_is_reported(tmp_path):
    (tmp_path / "results").touch()
    with pytest.raises(FileError, match="results: a link or a file is in the way"):
        make_folder(name(tmp_path / "results"))


@pytest.mark.parametrize(("chosen", "below"), [("above/secret", ""), ("above", "secret")])
def test_a_private_directory_stays_private_and_a_read_only_one_can_be_filled(tmp_path, chosen, below):
    make_folder(name(tmp_path / chosen, below), 0o500)
    assert stat.S_IMODE((tmp_path / "above/secret").stat().st_mode) == 0o700


def test_a_directory_may_be_missing_but_not_blocked(tmp_path):
    (tmp_path / "file").touch()
    outputs.check_directory(os.fsencode(tmp_path / "not/yet"))
    assert os.listdir(tmp_path) == ["file"]
    for blocked, number in (("file/below", errno.ENOTDIR), ("n" * 256, errno.ENAMETOOLONG)):
        with pytest.raises(FileError) as caught:
            outputs.check_directory(os.fsencode(tmp_path / blocked))
        assert caught.value.number == number


def test_an_older_file_is_not_taken_for_an_output_whose_temporary_was_deleted(tmp_path):
    (tmp_path / "a").write_text("old")
    os.utime(tmp_path / "a", (0, 0))
    renames = stage(name(tmp_path / "a"))
    os.unlink(renames[0].temporary)
    with pytest.raises(FileError, match="deleted"):
        outputs.publish(renames)


@pytest.mark.parametrize(("cargo", "left"), [(Cargo.FILES, 1), (Cargo.CHECKPOINT, 0)])
def test_a_failed_checkpoint_leaves_the_room_to_the_next(tmp_path, cargo, left):
    sink = Temporaries(WriteOutputs(1, "salt", cargo))
    with sink.file(File(name(tmp_path, "dump"), 0o644)) as file:
        file.write(bytes(LARGE_BYTES))
    sink.discard_small()
    assert len(os.listdir(tmp_path)) == left
