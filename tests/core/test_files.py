import pytest

from kuntur.classad.engine import TextScope, value_text
from kuntur.core.files import STDERR, STDOUT, Destinations, output_places, plan_files
from kuntur.protocol.courier import Input


def plan(**attributes):
    attributes = {"Iwd": "/iwd", "Cmd": "/bin/work", **attributes}
    return plan_files(TextScope({name: value_text(value) for name, value in attributes.items()}))


@pytest.mark.parametrize(
    ("listed", "flat", "kept"),
    [
        ("a/b", b"b", b"a/b"),
        ("./a//b", b"b", b"a/b"),
        ("a/", b"", b"a"),
        (".", b"", b""),
        ("../up", b"up", b"up"),
        ("/abs/file", b"file", b"file"),
    ],
)
def test_an_input_lands_inside_the_sandbox(listed, flat, kept):
    assert plan(TransferInput=listed).inputs[0].name == flat
    assert plan(TransferInput=listed, PreserveRelativePaths=True).inputs[0].name == kept


def test_stdin_and_the_program_travel_unless_told_not_to():
    assert plan(In="a/in").inputs == [Input(b"/iwd/a/in", b"in"), Input(b"/bin/work", b"work", True)]
    assert plan(In="a/in", TransferIn=False, TransferExecutable=False).inputs == []


def test_streams_come_back_as_remaps():
    assert plan(Out="o", Err="/e").remaps == {STDOUT: b"/iwd/o", STDERR: b"/e"}
    assert plan(Out="o", Err="/iwd/o").remaps == {STDOUT: b"/iwd/o"}
    assert plan(Out="o", TransferOut=False).remaps == {}
    assert plan(Out="o", TransferOutputRemaps="o = logs/o").remaps[STDOUT] == b"/iwd/logs/o"


@pytest.mark.parametrize(
    ("name", "destination"),
    [
        (b"a", (b"/iwd/x/b", b"")),
        (b"into", (b"/iwd/folder/into", b"")),
        (b"dir/deep/file", (b"/iwd/dir", b"deep/file")),
        (b"dir/moved/file", (b"/abs", b"file")),
        (b"unlisted", None),
        (STDOUT, None),
        (b"dir/../../x", None),
        (b"/dir/x", None),
        (b"dir/a\0b", None),
    ],
)
def test_only_listed_outputs_have_a_destination(name, destination):
    remaps = "a = x/b; into = folder/; dir/moved = /abs; unlisted = y"
    assert (
        Destinations(plan(TransferOutput="a,into,dir", TransferOutputRemaps=remaps)).of(name) == destination
    )


def test_without_a_list_only_top_level_files_have_a_destination():
    assert Destinations(plan()).of(b"new") == (b"/iwd/", b"new")
    assert Destinations(plan()).of(b"deep/new") is None
    assert Destinations(plan(TransferOutput="")).of(b"new") is None


def test_only_directories_that_may_get_a_file_are_checked():
    assert output_places(plan(Out="/logs/o")) == [b"/logs/o", b"/iwd/"]
    assert output_places(plan(TransferOutput="a,b", TransferOutputRemaps="a=/x/a;b=/dev/null")) == [b"/x/"]


@pytest.mark.parametrize(("listed", "transfers"), [("data", False), ("data, https://example.org/a", True)])
def test_a_url_is_fetched_even_on_a_shared_file_system(stage, listed, transfers):
    stage.join(FileSystemDomain='""')
    stage.submit(ShouldTransferFiles='"IF_NEEDED"', TransferInput=f'"{listed}"')

    assert [run.transfers for run in stage.runs] == [transfers]
