"""Windows's rules, against models of the programs that apply them."""

import ntpath
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.classad.engine import TextScope, evaluate, parse, quote
from kuntur.core.run_as_owner import AS_OWNER
from kuntur.core.windows import command_lines, names
from kuntur.core.windows.matching import modernised
from kuntur.core.windows.programs import for_windows
from kuntur.core.windows.sessions import Session, idle_seconds
from kuntur.core.windows.submissions import with_posix_paths
from kuntur.errors import KunturError
from kuntur.protocol.jobs import PROC_MARK, ClusterSpec, Column, JobBlock
from kuntur.protocol.keeper import Program
from kuntur.protocol.paths import to_posix, to_windows

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
words = st.lists(st.text('ab \t"\\&|<>^%!()=,;é\n', max_size=6), max_size=4)


def split_as_c_does(line):
    found, word, is_quoted = [], None, False
    for slashes, mark, other in re.findall(r'(\\*)(")|(.)', line, re.DOTALL):
        if other in (" ", "\t") and not is_quoted:
            found, word = found + [word] * (word is not None), None
        else:
            word = (word or "") + other + slashes[: len(slashes) // 2] + mark * (len(slashes) % 2)
            is_quoted ^= bool(mark) and len(slashes) % 2 == 0
    return found + [word] * (word is not None)


@seeded
@given(words)
def test_a_program_splits_its_line_into_the_same_words(given_words):
    line = command_lines.program_line("C:\\my dir\\a.exe", given_words)
    assert split_as_c_does(line) == ["C:\\my dir\\a.exe", *given_words]


@seeded
@given(words)
def test_cmd_finds_nothing_to_act_on_in_a_batch_files_words(given_words):
    if re.search('["\n]', "".join(given_words)):
        with pytest.raises(KunturError, match="cannot pass"):
            command_lines.batch_line("cmd", "C:\\5%\\a.bat", given_words)
        return
    line, variables = command_lines.batch_line("cmd", "C:\\5%\\a.bat", given_words)
    command = line.removeprefix(f'"cmd" {command_lines.CMD_FLAGS} "').removesuffix('"')
    command = re.sub("%([^%]*)%?", lambda name: variables[name[1]], command)
    assert not re.search("[&|<>^()]", re.sub('"[^"]*"', "", command))
    parameters = re.findall(r'(?:"[^"]*"|[^\s,;="])+', command)
    assert [each.strip('"') for each in parameters] == ["C:\\5%\\a.bat", *given_words]


@pytest.mark.parametrize("path", ["C:\\a.BAT", "C:\\a.cmd. .", "C:\\a.bat\\.", "C:\\a.bat\\b\\.."])
def test_no_spelling_of_a_batch_file_passes_for_a_program(path):
    assert command_lines.is_batch(path)


def test_a_line_that_is_too_long_is_refused():
    with pytest.raises(KunturError, match="may have 8,000"):
        command_lines.batch_line("cmd", "a.bat", ["%" * 8000])
    with pytest.raises(KunturError, match="may have 32,766"):
        command_lines.program_line("a.exe", ["𝄞" * 17000])


@seeded
@given(st.lists(st.lists(st.sampled_from([*"aA./\\: ß", "..", "nul", "C:", "SS"]), max_size=4).map("".join)))
def test_admitted_names_stay_in_their_folder_and_apart(paths):
    folder, places = names.Names(), {}
    for path in paths:
        if not folder.admit(path.encode()):
            place = ntpath.normpath(ntpath.join("C:\\box", path))
            assert place == "C:\\box\\" + path.replace("/", "\\")
            parts = [part.rstrip(". ").lower() for part in place.split("\\")]
            assert "nul" not in [part.partition(".")[0].rstrip() for part in parts]
            assert places.setdefault(tuple(parts), path) == path


@pytest.mark.parametrize(
    ("paths", "are_admitted"),
    [
        (["console", "com10", "nul_", ".nul", "ß", "ss", "a/x", "b/X", "a/x", "a~1", "été"], True),
        *(([name], False) for name in ("COM¹.txt", "a/conout$", "aux .c", "\udcff", "𝄞" * 128, "a\x01")),
        (["Logs/a", "logs/b"], True),
        (["Data/a", "data/a"], False),
        (["é", "É"], False),
        (["Program Files", "PROGRA~1"], False),
    ],
)
def test_names(paths, are_admitted):
    folder = names.Names()
    assert (not any(folder.admit(path.encode(errors="surrogateescape")) for path in paths)) == are_admitted


@pytest.mark.parametrize("path", ["C:\\", "c:\\a b\\é", "\\\\host\\share\\a"])
def test_paths_come_back_as_they_were(path):
    assert to_posix(path).startswith("/")
    assert to_windows(to_posix(path).encode()) == path.encode()


def test_a_submissions_paths_get_slashes_and_nothing_else_does():
    ad = {"Iwd": "C:\\w", "In": "nul", "Args": "a\\b", "TransferInput": "d\\x,http://h/a\\b,D:/y"}
    ad = {name: quote(text) for name, text in (ad | {"TransferOutputRemaps": "a=E:\\o\\;p"}).items()}
    block = JobBlock(0, 2, columns={"Out": Column([f'"logs\\\\{PROC_MARK}.out"'])})
    job = TextScope(list(with_posix_paths(ClusterSpec(1, ad, [block])).ads())[1])
    assert [job.lookup(key.lower()) for key in (*ad, "Out")] == [
        *("/C:/w", "/dev/null", "a\\b", "d/x,http://h/a\\b,/D:/y", "a=/E:/o\\;p", "logs/1.out")
    ]


def test_a_program_that_stays_is_found_by_its_own_path():
    def plan(command):
        ours = dict.fromkeys((b"_CONDOR_JOB_AD", b"_CONDOR_MACHINE_AD"), b"C:\\box/.ad")
        streams = [b"/dev/null"] * 3
        planned = Program(b"/iwd/" + command.encode(), [b""], ours | {b"Path": b"mine"}, b"C:\\box", *streams)
        machine = {"SYSTEMROOT": "C:\\W", "PATH": "theirs", "SECRET": "1"}
        return for_windows(planned, TextScope({"Cmd": quote(command)}), machine)

    program = plan("D:/tools/run.CMD. ")
    assert (program.path, program.arguments[0]) == (b"D:\\tools\\run.CMD. ", b"C:\\W\\System32\\cmd.exe")
    assert program.environment[b"PATH"] == b"mine"
    assert not {b"Path", b"SECRET"} & program.environment.keys()
    with pytest.raises(KunturError, match="no path on a Windows machine"):
        plan("run.exe")


@pytest.mark.parametrize(
    ("sessions", "own", "own_idle", "expected"),
    [
        ([Session(1, False)], 1, 70.0, 70.0),
        ([Session(1, False)], 1, None, 0.0),
        ([Session(1, False), Session(2, False)], 1, 70.0, 0.0),
        ([Session(1, False)], 0, 9000.0, 0.0),
        ([Session(1, True)], 0, 0.0, float("inf")),
        (None, 0, 9000.0, 0.0),
    ],
)
def test_a_desktop_that_cannot_be_seen_is_not_called_idle(sessions, own, own_idle, expected):
    assert idle_seconds(sessions, own, own_idle) == expected


@pytest.mark.parametrize(("wish", "matches"), [("undefined", True), ("false", True), ("1", False)])
def test_a_job_that_wants_its_owners_account_matches_no_other(wish, matches):
    machine, job = TextScope({"WorkerAccount": '"one"'}), TextScope({"Owner": '"two"', "RunAsOwner": wish})
    assert evaluate(parse(AS_OWNER), machine, job) is matches


def test_old_requirements_get_todays_names():
    old = 'substr(TARGET.OpSys,0,5) == "WINNT" || (opsys == "WINNT51" && Arch == "INTEL" && Cpu == "INTEL")'
    new = 'TARGET.OpSys == "WINDOWS" || (opsys == "WINDOWS" && Arch == "X86_64" && Cpu == "INTEL")'
    assert modernised(old) == new
