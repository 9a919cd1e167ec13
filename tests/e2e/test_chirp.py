"""A running job that reaches its ad, its log and its files."""

from pathlib import Path

from tests.support.pools import script, write

JOB = "executable = work.sh\noutput = out\nerror = err\nshould_transfer_files = YES\n"


def test_files_on_the_submit_side(pool, tmp_path):
    write("work/given", "0123456789")
    write("secret", "not for jobs")
    Path("work/link").symlink_to(tmp_path / "secret")
    script(
        "work.sh",
        """
        set -e
        condor_chirp fetch given copy
        echo one | condor_chirp put -perm 600 - list
        echo two | condor_chirp put -mode wa - list
        head -c 2500000 /dev/urandom > big
        condor_chirp put big sent
        condor_chirp fetch sent - | cmp - big
        condor_chirp read -offset 3 given 4
        condor_chirp truncate sent 5
        condor_chirp chmod sent 640
        condor_chirp stat sent | grep -e ^size: -e ^mode: > described
        condor_chirp access sent rw
        condor_chirp remove given
        condor_chirp fetch link stolen || condor_chirp put copy ../escaped || true
        condor_chirp put -mode cx copy list || true
        """,
    )
    ad = pool.finish(JOB + "initialdir = work\nwant_io_proxy = true\nqueue")

    work = tmp_path / "work"
    assert (ad["ExitCode"], (work / "out").read_text(), (work / "copy").read_text()) == (
        0,
        "3456",
        "0123456789",
    )
    assert ((work / "list").read_text(), (work / "list").stat().st_mode & 0o777) == ("one\ntwo\n", 0o600)
    assert (work / "described").read_text() == f"mode: {0o100640}\nsize: 5\n"
    assert not any(path.exists() for path in (work / "given", work / "stolen", tmp_path / "escaped"))
    assert (work / "err").read_text().count("is not below the job's initial directory") == 2
    assert "File exists" in (work / "err").read_text()
