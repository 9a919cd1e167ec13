import codecs

import pytest

from tests.language.submitting import ECHO, build, echo


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("queue 2 a in x,y", ["x|", "x|", "y|", "y|"]),
        ("queue a in(x)", ["x|"]),
        ("queue a in [1] (x y z)", ["y|", "z|"]),
        ("queue a IN [::2] x y z", ["x|", "z|"]),
        ("queue (1+1) a, b from (x y z)", ["x|y z", "x|y z"]),
        ("queue a b from ( 1,\n ,2\n , \n)", ["1|", "|2"]),
        ("queue a, b from (\nx, y\x1f z\n)", ["x, y|z"]),
        ("queue a from seq 2 |", ["1|", "2|"]),
        ("queue 2 a from (\n$(Process)$(Step)\n)", ["00|", "11|"]),
        ("queue from TABLE table.csv", ["x y|1", "z|2"]),
        ("queue from table(skip=1) table.csv", ["z|2"]),
        ("queue b, a from table(csv) [:1] table.csv", ["b|a"]),
        ("queue from table(sep=;, header=1) (\ntitle\nb;a\n1,5; 2\n)", ["2|1,5"]),
        ("queue a matching *.csv t*", ["table.csv|", "tables/|"]),
        ("queue a matching dirs (\n t*\n)", ["tables/|"]),
        ("queue a matching files [st]*", ["table.csv|"]),
        ("a = outer\nqueue a in inner\nqueue", ["inner|", "outer|"]),
    ],
)
def test_forms(tmp_path, statement, expected):
    (tmp_path / "table.csv").write_text("a,b\nx y , 1\n,\nz,2\n")
    (tmp_path / "tables").mkdir()
    assert echo(tmp_path, f"description = $(a)|$(b)\n{statement}").values("JobDescription") == expected


def test_a_variable_can_be_a_command(tmp_path):
    built = echo(tmp_path, 'queue MY.N, request_cpus, arguments from (\n1 2 "a b"\n3 4 c\n)')

    assert (built.values("N"), built.values("RequestCpus")) == ([1, 3], [2, 4])
    assert (built.values("Arguments"), built.values("Args")) == (["a b", None], [None, "c"])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \t\n\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("cp1252") + b"\x1a",
        lambda text: text.rstrip().encode(),
    ],
)
def test_files_mean_the_same_however_they_were_saved(tmp_path, save):
    (tmp_path / "mis años").mkdir()
    (tmp_path / "mis años/filas").write_bytes(save("ñu, 5 €\nllama, 6\n"))

    built = build(tmp_path, save(f"{ECHO}OUTPUT = mis años/$(A) $(b)\nQueue a, B From mis años/filas\n"))

    assert built.values("Out") == ["mis años/ñu 5 €", "mis años/llama 6"]
    assert built.warnings == []
