"""Many jobs take little room, and mean what they would if they were written out one by one."""

import random

import pytest

from kuntur.errors import InputError
from kuntur.language.host import Host
from kuntur.language.submit import checks
from kuntur.protocol.jobs import ABSENT, PROC_MARK, STEP_MARK, Column, JobBlock
from tests.language.submitting import echo


def test_a_million_numbered_jobs_are_one_value_each(tmp_path):
    lines = """
        arguments = $(Process)
        output = o.$(ProcId)
        +S = strcat("s$(Step)")
        +N = $(Process)
        queue 1000000
    """

    (cluster,) = echo(tmp_path, lines).clusters

    columns = {
        "Args": f'"{PROC_MARK}"',
        "Out": f'"o.{PROC_MARK}"',
        "S": f'strcat("s{STEP_MARK}")',
        "N": PROC_MARK,
    }
    columns = {name: Column([text], stride=1_000_000) for name, text in columns.items()}
    assert cluster.blocks == [JobBlock(0, 1_000_000, 1_000_000, {}, columns)]


def test_each_attribute_has_only_as_many_values_as_it_needs(tmp_path):
    lines = (
        "arguments = $Fn(f) $(Process)\npriority = $(Process)\ndescription = $Fx(f)\nqueue 50 f in a.x b.x"
    )

    ((block,),) = (cluster.blocks for cluster in echo(tmp_path, lines).clusters)

    assert {name: len(column.values) for name, column in block.columns.items()} == {"Args": 2, "JobPrio": 100}


def test_later_statements_hold_only_what_differs(tmp_path):
    (cluster,) = echo(tmp_path, 'arguments = a\nqueue\narguments = b\nqueue\narguments = "c"\nqueue').clusters
    assert [block.ad for block in cluster.blocks] == [
        {},
        {"Args": '"b"'},
        {"Args": ABSENT, "Arguments": '"c"'},
    ]


def test_file_checks_are_bounded(tmp_path, monkeypatch):
    examined = []
    examine = Host.examine
    monkeypatch.setattr(Host, "examine", lambda host, path: examined.append(path) or examine(host, path))
    (tmp_path / "in.7").write_bytes(bytes(1 << 20))

    built = echo(tmp_path, "transfer_input_files = in.$(Process)\nqueue 1000000")

    assert checks.JOBS_CHECKED_MAX < len(examined) < checks.JOBS_CHECKED_MAX + 10
    assert built.clusters[0].ad["TransferInputSizeMB"] == "2"


PIECES = [
    *("$(Process)", "$(ProcId)", "$(Step)", "$(Row)", "$(Cluster)", "$(a)", "$(b)", "$(b:none)", "$(via)"),
    *("$INT(Process,%02d)", "$Fn(a)", "$CHOICE(Step,p,q,r)", "$(of_$(Step))", "$SUBSTR(via,1)", "$$(Name)"),
    *(
        "x",
        "0",
        "é",
        "/",
        ".",
        "-",
        " ",
        "  ",
        ",",
        ", ",
        "\\",
        "'",
        "' '",
        '""',
        "%s",
        "=",
        "/dev/null",
        "http://",
    ),
]
FIELDS = ["1", "02", "v.dat", "/abs", "/dev/null", "it's", "$(Process)", "c\\d", "ftp://h/f"]
LINES = [
    *(
        "arguments = {}",
        'arguments = "{}"',
        "shell = x{}",
        'environment = "A={} B=1"',
        "environment = V{}=1;V1=2",
    ),
    *("output = {}", "error = e{}", "input = {}", "log = {}", "batch_name = {}", "email_attributes = {}"),
    *("transfer_input_files = {}", "transfer_output_files = {}", 'transfer_output_remaps = "r={}"'),
    *('+Text = "{}"', '+Call = strcat("{}", 1)', "+Any = {}", 'periodic_hold_reason = "{}"'),
    *(
        'requirements = Name != "{}"',
        "request_cpus = $(Process)",
        "+RequestCpus = $(Step)",
        "+Sum = 1$(Step)-$(Process)",
    ),
    *("request_memory = $(Process)G", "hold = $(Step)", "initialdir = d$(Step)", "max_retries = $(Row)"),
]


def outcome(directory, lines):
    try:
        return echo(directory, "\n".join(lines)).ads
    except InputError:
        return None


@pytest.mark.parametrize("seed", range(8))
def test_a_sweep_equals_its_jobs_written_out(tmp_path, monkeypatch, seed):
    """A statement of one job uses neither marks nor rows, so it is an independent account."""
    # Some generated inputs, such as "/", are directories in which other programs are writing.
    monkeypatch.setattr(Host, "measure_tree", lambda host, directory, entries_max: (len(directory) << 10, 1))
    for step in range(3):
        (tmp_path / f"d{step}").mkdir()
    chance = random.Random(seed)
    accepted = 0
    for _ in range(60):
        head = ["a = early", "via = <$(a)$(Process)>", "of_1 = $(Row)", "queue 2"]
        for line in chance.sample(LINES, 4):
            head.append(line.format("".join(chance.choices(PIECES, k=chance.randint(1, 3)))) + "\n")
        repeat = chance.randint(1, 3)
        rows = [
            (chance.choice(FIELDS), chance.choice([*FIELDS, "", "p  q"])) for _ in range(chance.randint(1, 4))
        ]
        swept = [*head, f"queue {repeat} a, b from (", *(f"{a},{b}" for a, b in rows), ")"]
        written_out = list(head)
        for row, (a, b) in enumerate(rows):
            for step in range(repeat):
                written_out += [f"a = {a}", f"b = {b}", f"Row = {row}", f"Step = {step}", "queue"]

        ads = outcome(tmp_path, swept)

        assert ads == outcome(tmp_path, written_out), "\n".join(swept)
        accepted += ads is not None
    assert accepted >= 20
