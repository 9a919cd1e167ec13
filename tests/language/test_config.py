import pytest

from kuntur.errors import InputError
from kuntur.language.config import read_config


@pytest.fixture
def read(tmp_path):
    def read(text, *, defaults={}, environ={}):  # noqa: B006
        (tmp_path / "main").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_config(
            [str(tmp_path / "main")], defaults={"HERE": str(tmp_path), **defaults}, environ=environ
        )

    return read


def test_values_are_case_blind_and_expanded_late(read):
    config = read(
        """
        [section]
        Memory = $INT(half)
        half = $(DETECTED_MEMORY) / 2
        START = $(START) && Owner != "x"
        if defined half
          NUM_CPUS : 3
        endif
        POLICY @=end
           a &&
           b
        @end
        EMPTY =
        """,
        defaults={"DETECTED_MEMORY": "4096", "Start": "true"},
    )

    assert config.get("MEMORY") == "2048"
    assert config.get("start") == 'true && Owner != "x"'
    assert (config.get("num_cpus"), config.get("policy")) == ("3", "a &&\nb")
    assert config.get("empty") is config.get("absent") is None
    assert config.names() == ["Memory", "half", "START", "NUM_CPUS", "POLICY", "EMPTY"]
    assert config.where("HALF").line == 4


def test_the_environment_overrides_files(read):
    config = read("A = 1\nB = $(A)", environ={"_CONDOR_A": "$(A)2", "_condor_C": "3", "D": "4"})

    assert [config.get(name) for name in "ABCD"] == ["12", "12", "3", None]
    assert str(config.where("a")) == "$_CONDOR_A"
    assert config.names() == ["A", "B"]


def test_local_directories_and_files_come_in_order(read, tmp_path):
    (tmp_path / "conf d").mkdir()
    for name in ("conf d/20", "conf d/10", "conf d/10~", "conf d/.hidden", "last"):
        (tmp_path / name).write_text(f"ORDER = $(ORDER) {name[-2:]}")
    (tmp_path / "local").write_text("ORDER = $(ORDER) local\nLOCAL_CONFIG_FILE = $(HERE)/local, $(HERE)/last")

    config = read("LOCAL_CONFIG_FILE = $(HERE)/local\nLOCAL_CONFIG_DIR = $(HERE)/conf d\nORDER = main")

    assert config.get("ORDER") == "main 10 20 local st"


def test_a_missing_local_file_is_refused_unless_excused(read):
    with pytest.raises(InputError, match=r"main:1: cannot read .*absent"):
        read("LOCAL_CONFIG_FILE = $(HERE)/absent")
    assert (
        read("LOCAL_CONFIG_FILE = $(HERE)/absent\nREQUIRE_LOCAL_CONFIG_FILE = false\nA = 1").get("A") == "1"
    )


def test_templates_are_reported(read):
    (warning,) = read("\nuse ROLE : Personal").warnings
    assert "main:2: `use ROLE : Personal` has no effect" in warning


def test_mistakes_name_their_line(read):
    with pytest.raises(InputError, match="main:2: 'NUM_CPUS 4' is not a setting"):
        read("A = 1\nNUM_CPUS 4")
    with pytest.raises(InputError, match=r"main:2: .*\(b -> a -> b\)"):
        read("A = $(B)\nB = $(A)").get("B")


def test_a_file_from_notepad(read):
    assert read("NAME = cóndor\r\nB = \\\r\n 2\r\n".encode("utf-16")).get("name") == "cóndor"
