"""A refusal names the line, the cause and the remedy; what is merely suspect gets a warning."""

import random

import pytest

from kuntur.classad.engine import parse
from kuntur.errors import InputError
from tests.language.submitting import build, echo, refusal
from tests.language.test_conformance import CASES


@pytest.mark.parametrize(
    ("lines", "line", "phrases"),
    [
        ('arguments = --at "10 30"', 2, ["""arguments = "--at '10 30'\""""]),
        ('arguments = "it\'s $(Process)"\nqueue 2', 2, ["never closed in it's $(Process)"]),
        ('environment = "A=two words"', 2, ["'words' is not NAME=value"]),
        ("\nrequirements = (Memory >", 3, ["(Memory > is not a valid expression"]),
        ('requirements = OpSys = "LINUX"', 2, ["Compare with =="]),
        ("requirements = Requirements && true", 2, ["$(requirements)"]),
        ("+Project = ice core", 2, ["+Project:", "double quotes"]),
        ("+Project = “ice”", 2, ["typographic"]),
        ("+a.b = 1", 2, ["cannot have this name"]),
        ("request-memory = 1", 2, ["cannot be a name"]),
        ("request_memory = 64 MiB", 2, ["KB, MB, GB"]),
        ("request_memroy = 4GB", 2, ["request_memory"]),
        ("request_memory = 1G, 3G, 2G", 2, ["do not increase"]),
        ("request_memory = $(m)\nqueue 2 m in 1G 2G 3X", 2, ["(job 4, item '3X')"]),
        ("arguments = $CHOICE(Process,a,b)\nqueue 3", 2, ["(job 2)", "no choice number 2"]),
        ("arguments = $INT(1,%s)", 2, ["not a format"]),
        ("should_transfer_files = maybe", 2, ["yes, no, if_needed"]),
        ("should_transfer_files = IF_NEEDED\nwhen_to_transfer_output = ON_EXIT_OR_EVICT", 3, ["to YES"]),
        ("universe = vanila", 2, ["Did you mean vanilla?"]),
        *(
            (f"universe = {name}", 2, [f"not have the {name} universe"])
            for name in ("grid", "vm", "java", "standard")
        ),
        ("universe = docker", 2, ["docker_image"]),
        ("hold = perhaps", 2, ["true or false"]),
        ("kill_sig = SIGNOPE", 2, ["not a signal"]),
        ("executable = absent.sh", 2, ["no file", "absent.sh"]),
        ("initialdir = d$(Process)\nqueue 2", 2, ["no directory", "/d0"]),
        ("output job.out", 2, ["Put = after output"]),
        ("JOB A a.sub", 2, ["DAG"]),
        ("qeueu 5", 2, ["If you meant queue"]),
        ("queue = 5", 2, ["Leave out the ="]),
        ("queue many", 2, ["'many' is not a whole number"]),
        ("queue in [::-1] a", 2, ["does not go forward"]),
        ("queue in (\na\nb", 2, ["never ends"]),
        ("queue from false |", 2, ["false failed with status 1"]),
        ("queue from table (\nmy name,b\n)", 2, ["heading 'my name'"]),
        ("if true\nelse\nelse\nendif", 4, ["after an else"]),
        ("\nif true", 3, ["no endif"]),
        ("x @=end\ny", 2, ["@end"]),
        ("x = 3\nerror : x is $(x)", 3, ["x is 3"]),
        ("\n\0", 3, ["not plain text"]),
    ],
)
def test_refusals(tmp_path, lines, line, phrases):
    message = refusal(tmp_path, lines)

    assert message.startswith(f"job.sub:{line}: ")
    assert [phrase for phrase in phrases if phrase not in message] == []


def test_a_misspelt_executable_is_pointed_out(tmp_path):
    with pytest.raises(InputError, match="Correct exectuable to executable"):
        build(tmp_path, "exectuable = /bin/echo\nqueue")


@pytest.mark.parametrize(
    ("lines", "phrase"),
    [
        ("ouptut = x", "job.sub:2: the line 'ouptut = x' was unused. If you meant output,"),
        ("request_memroy = 4096", "If you meant request_memory"),
        ("request_gpu = 1", "If you meant request_gpus"),
        ("Flavour = long", "write +Flavour"),
        ("machine_count = 2", "Only a job with universe = parallel"),
        ("queue\narguments = late", "job.sub:3: the line 'arguments = late' was unused. Move it above"),
        ("queue seed in 1 2", "variable seed was unused"),
        ("arguments = $(a)$(b)\nqueue a, b from (1;2)", "the row '1;2' has no value for b"),
        ('description = $(a)$(b)\nqueue a, b from ("1","2")', "quotes group nothing"),
        ("arguments = $(a)$(b)\nqueue a, b from (1,2,)", "every value of b ends in a comma"),
        ("queue arguments from echo # note |", "a row like any other"),
        ("arguments = --at '10 30'", """arguments = "--at '10 30'\""""),
        ("arguments = a # why", "part of the value"),
        ('output = "a b"', "quotes are part of the file's name"),
        ("request_memory = 8", "8 MiB. If you meant 8 GB"),
        ("request_disk = 1024", "1024 KiB. If you meant 1024 MB"),
        ("job_lease_duration = 5", "shorter than 20 seconds"),
        ("input = absent", "job.sub:2: there is no input file"),
        ("transfer_input_files = in.$(Process)\nqueue 30", "(29 more like this.)"),
        ("error = logs/err", "logs for logs/err"),
        ('transfer_output_remaps = "a = results/a"', "results for results/a"),
        ("queue 0", "nothing is queued"),
        ("warning : mind the gap", "job.sub:2: mind the gap."),
    ],
)
def test_warnings(tmp_path, lines, phrase):
    (warning,) = echo(tmp_path, lines).warnings
    assert phrase in warning


@pytest.mark.parametrize(
    "lines",
    [
        "arguments = it's fine\nrequest_memory = 8MB\nrequest_disk = 2000000\nrequest_licences = 1",
        "\N{EM SPACE}\n\x1f",
        "transfer_input_files = https://example.org/a, $$(OpSys).so\noutput = $$(Name)/out",
        "skip_filechecks = true\ninput = absent\noutput = logs/out",
        'universe = parallel\nmachine_count = 2\nScheduler = "DedicatedScheduler@head"',
        "machine_count = 1",
    ],
)
def test_sound_files_get_no_warning(tmp_path, lines):
    assert echo(tmp_path, lines).warnings == []


@pytest.mark.parametrize(
    ("script", "mode", "lines", "phrase"),
    [
        (b"#!/bin/sh\n", 0o644, "", None),
        (b"#!/bin/sh\n", 0o644, "transfer_executable = false", "no execute bit"),
        (b"echo hello\n", 0o755, "", "no #! line"),
        (b"#!/no/such/python -u\n", 0o755, "", "'/no/such/python'"),
        (b"\xef\xbb\xbf#!/bin/sh\n", 0o755, "", "byte order mark"),
        (b"#!/bin/sh\r\n", 0o755, "transfer_executable = false", "CRLF"),
    ],
)
def test_programs_that_cannot_start(tmp_path, script, mode, lines, phrase):
    (tmp_path / "run").write_bytes(script)
    (tmp_path / "run").chmod(mode)

    warnings = echo(tmp_path, f"executable = run\n{lines}").warnings

    assert [phrase in warning for warning in warnings] == ([True] if phrase else [])


def test_a_script_with_windows_line_ends_is_refused_unless_allowed(tmp_path):
    (tmp_path / "run").write_bytes(b"#!/bin/sh\r\necho\r\n")

    assert "-allow-crlf-script" in refusal(tmp_path, "executable = run")
    assert "CRLF" in echo(tmp_path, "executable = run", allow_crlf_script=True).warnings[0]


# No | and no `command`, so that a damaged file never runs a program.
SPLINTERS = [
    *"$()\"'\\=:,#[]{}@+-%*/ \n\t\x1fé²٣\ud7ff",
    *(
        "$(",
        "$$(",
        "$INT(",
        "$REAL(",
        "$Fq(",
        "$CHOICE(",
        "$SUBSTR(",
        "$EVAL(",
        "$RANDOM_INTEGER(",
        "$(Process)",
    ),
    *(
        "\nif ",
        "\nendif\n",
        "\nqueue ",
        " in ",
        " from ",
        " table",
        "@=",
        "1e999",
        "9" * 5000,
        "-1",
        "undefined",
    ),
]


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_is_refused_or_gives_valid_ads(seed):
    chance = random.Random(seed)
    samples = [path.read_text() for path in sorted(CASES.glob("*.sub"))]
    for _ in range(500):
        text = chance.choice(samples)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(min(len(text), 20), len(text) + 1)
            donor = chance.choice(samples)
            splinter = chance.choice([chance.choice(SPLINTERS), chance.choice(donor.splitlines(True)), ""])
            text = text[:at] + splinter.replace("|", "") + text[at + chance.randrange(4) :]
        try:
            ads = build(CASES, text, jobs_max=100).ads
        except InputError:
            continue
        for value in {value for ad in ads for value in ad.values()}:
            assert parse(value).text == value, text
