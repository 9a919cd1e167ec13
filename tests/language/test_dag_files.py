"""DAG files: what they mean, and what is said of their mistakes."""

import codecs
import random

import pytest

from kuntur.errors import InputError
from kuntur.language.dag import reader
from kuntur.language.dag.inspection import Inspection
from kuntur.language.dag.model import Role, Tolerance
from kuntur.language.dag.node_jobs import Heritage, Moment, NodeJobs, read_description
from kuntur.language.dag.reader import looks_like_dag, read_dag
from kuntur.language.dag.rescue import apply_rescue, rescue_lines
from kuntur.language.dag.rules import Rules
from kuntur.language.host import Host
from kuntur.language.mistakes import Warnings
from tests.language.submitting import Built
from tests.support.pools import script, write

AB = "JOB A n.sub\nJOB B n.sub\n"
EVERYTHING = r"""# a comment
// another
Parent A Child B \
    C
job A n.sub DIR "my dir" noop
JOB B {
    executable = /bin/echo
    arguments = {x}
} DIR b DONE
SUBMIT-DESCRIPTION shared @=end
executable = /bin/true
@end
JOB C shared
SUBDAG EXTERNAL S inner.dag
FINAL F n.sub
VARS ALL_NODES x="all"
VARS A APPEND x="a \"b\" \\ c" +Site="\"here\"" bare=1
SCRIPT DEFER 4 30 DEBUG pre.txt ALL PRE A pre.sh $JOB 'two words'
Retry ALL_NODES 3 UNLESS-EXIT -9
PRE_SKIP A 7
ABORT-DAG-ON C 10 RETURN 1
PRIORITY C -5
CATEGORY C big
MAXJOBS big 2
TOLERANCE C 10% WAIT
WEAK PARENT C CHILD S
NODE_STATUS_FILE status 5 ALWAYS-UPDATE
DOT flow.dot UPDATE DONT-OVERWRITE
SET_JOB_ATTR Project = "x y"
ENV SET A=1;B=2
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("n.sub", "executable = /bin/echo\narguments = $(x)\nqueue\n")


def read(text, warnings=None):
    write("flow.dag").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dag(Host(), ["flow.dag"], warnings or Warnings())


def edges(dag):
    names = [node.name for node in dag.nodes]
    return {(names[a], names[b]) for join in dag.joins for a in join.parents for b in join.children}


def inspect(text):
    warnings = Warnings()
    Inspection(Host(), lambda dag: Rules(), warnings, False).inspect(read(text), Rules())
    return warnings.lines()


def jobs_of(text, rules=None):
    dag = read(text)
    maker = NodeJobs(dag, rules or Rules(), Heritage(7, "/logs/$x.log", {"batch_name": "flow.dag+7"}))
    builder = maker.builder(Host(), dag.nodes[-1], Moment(retry=2), lambda: 9)
    read_description(builder, Host(), dag.nodes[-1], dag.nodes[-1].description)
    return Built(builder.finish(), builder.warnings.lines())


@pytest.mark.parametrize(
    "saved",
    [
        EVERYTHING,
        EVERYTHING.replace("\n", "\r\n").rstrip(),
        codecs.BOM_UTF8 + EVERYTHING.replace(" n.sub", "\tn.sub").encode(),
        EVERYTHING.encode("utf-16"),
    ],
    ids=["plain", "windows", "bom and tabs", "utf-16"],
)
def test_every_command_is_read(saved):
    dag = read(saved)
    a, b, c, s, f = dag.nodes
    assert edges(dag) == {("A", "B"), ("A", "C"), ("C", "S")}
    assert [join.is_weak for join in dag.joins] == [False, True]
    assert [node.depth for node in (a, b, c, s)] == [0, 1, 1, 2]
    assert (a.directory, a.is_noop, a.pre_skip, b.directory, b.is_done) == ("my dir", True, 7, "b", True)
    assert {v.name: v.value for v in a.variables.values()} == {
        "x": 'a "b" \\ c',
        "MY.Site": '"here"',
        "bare": "1",
    }
    assert (a.variables["x"].is_appended, c.variables["x"].is_appended, f.variables) == (True, None, {})
    assert (a.scripts["PRE"].words, *a.scripts["PRE"][2:]) == (
        ["pre.sh", "$JOB", "'two", "words'"],
        4,
        30,
        "pre.txt",
        "ALL",
    )
    assert ("{x}" in b.description.text, c.description.text.strip()) == (True, "executable = /bin/true")
    assert [(node.retries, node.unless_exit) for node in (s, f)] == [(3, -9), (0, None)]
    assert (c.abort_on, c.abort_return, c.priority, c.category, dag.limits) == (10, 1, -5, "big", {"big": 2})
    assert (c.tolerance, s.role, dag.final) == (Tolerance(10, True, False), Role.SUBDAG, f)
    assert (dag.status_file, dag.dot_file) == (("status", 5, True), ("flow.dot", True, False, ""))
    assert (dag.attributes[0][:2], dag.environment) == (("Project", '"x y"'), {"A": "1", "B": "2"})


def test_splices_are_joined_by_their_ends_and_keep_their_own_names():
    write("sub/more", "JOB R n.sub DIR /elsewhere\nPARENT L CHILD R\n")
    write(
        "sub/x.dag",
        "JOB L n.sub DIR l\nINCLUDE more\nCATEGORY L c\nCATEGORY R +g\nMAXJOBS c 5\nMAXJOBS +g 1\nDOT d\n",
    )
    warnings = Warnings()
    dag = read(
        "JOB A n.sub\nMAXJOBS X+c 9\nSPLICE X x.dag DIR sub\nSPLICE Y x.dag DIR sub\nPARENT A CHILD X\n"
        "PARENT X CHILD Y\nRETRY ALL_NODES 1\nPRIORITY Y+R 3\n",
        warnings,
    )
    assert edges(dag) == {("A", "X+L"), ("X+L", "X+R"), ("X+R", "Y+L"), ("Y+L", "Y+R")}
    assert [(n.directory, n.category, n.retries, n.priority) for n in dag.nodes[::2]] == [
        ("", "", 1, 0),
        ("/elsewhere", "+g", 0, 0),
        ("/elsewhere", "+g", 0, 3),
    ]
    assert (dag.by_name["X+L"].directory, dag.limits) == ("sub/l", {"X+c": 9, "Y+c": 5, "+g": 1})
    assert warnings.lines()[0].startswith("sub/x.dag:7: DOT has no effect in a splice")


def test_several_files_are_one_dag():
    write("a/one.dag", AB)
    write("b/two.dag", AB + "RETRY ALL_NODES 2\n")
    dag = read_dag(Host(), ["a/one.dag", "b/two.dag"], Warnings(), uses_dag_dir=True)
    assert [(n.name, n.directory, n.retries) for n in dag.nodes[1:3]] == [("0.B", "a", 0), ("1.A", "b", 2)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("PARENT A CHILD B\nPARENT B CHILD A", "4: this line closes a cycle, A -> B -> A."),
        ("JOB C n.sub\nPARENT B CHILD B C", "4: this line closes a cycle, B -> B."),
        ("PARENT A CHILD b", "3: there is no node b. If you meant B, correct it."),
        ("PARENT A B", "3: there must be a parent, the word CHILD and a child. Write PARENT node... CHILD"),
        ("PARENT A CHILD B # why", "3: there is no node #. Put a comment on a line of its own."),
        ("JOB A other.sub", "3: there is already a node A, at flow.dag:1."),
        ("JOB C n.sub NOPE", "3: 'NOPE' does not belong here. Write JOB name file [DIR"),
        ("JOB child n.sub", "3: 'child' cannot be a name."),
        ("JOB C {\nexecutable = x", "3: this description never ends."),
        ("RETRI A 3", "3: 'RETRI' is not a DAG command. If you meant RETRY, correct it."),
        ("executable = x", "3: 'executable' is not a DAG command. This looks like a submit file"),
        ("RETRY A three", "3: the number of retries must be a whole number, not 'three'."),
        ("RETRY A -1", "3: the number of retries must be at least 0, not -1."),
        ("VARS A x=“a b”", '3: \'x=“a b”\' is not name="value". Write name="value" with straight quotes'),
        ('VARS A x="open', '3: \'x="open\' is not name="value".'),
        ('VARS A queue_size="1"', "3: 'queue_size' cannot be a variable's name."),
        ("SCRIPT BEFORE A x", "3: the kind of script cannot be 'BEFORE'."),
        ("FINAL F n.sub\nPARENT A CHILD F", "4: the FINAL node F cannot have parents or children."),
        ("FINAL F n.sub\nRETRY F 1", "4: RETRY does not apply to the FINAL node."),
        ("FINAL F n.sub\nFINAL G n.sub", "4: there is already a FINAL node, at flow.dag:3."),
        ("INCLUDE flow.dag", "3: flow.dag brings in itself"),
        ("SPLICE S gone.dag", "3: cannot read gone.dag: No such file or directory."),
        ("MAXJOBS c 0", "3: the limit must be at least 1, not 0."),
        ("SET_JOB_ATTR X = 1 +", "3: "),
        ("PROVISIONER P n.sub", "3: Kuntur has no PROVISIONER nodes."),
    ],
)
def test_a_mistake_is_told_with_its_line(lines, message):
    with pytest.raises(InputError) as refused:
        read(f"{AB}{lines}\n")
    assert str(refused.value).startswith(f"flow.dag:{message}")


def test_what_htcondor_lets_pass_is_read():
    dag = read(AB + 'VARS A x="1"y="2"\nRETRY A 2 UNLESS-EXIT 1 # why\nNODE_STATUS_FILE s 5 # a\nDOT d # b\n')
    assert [variable.value for variable in dag.nodes[0].variables.values()] == ["1", "2"]
    assert (dag.nodes[0].unless_exit, dag.status_file.seconds, dag.dot_file.path) == (1, 5, "d")


def test_a_long_cycle_is_shown_in_short():
    chain = "".join(f"JOB n{n} x\nPARENT n{n} CHILD n{(n + 1) % 3000}\n" for n in range(3000))
    with pytest.raises(InputError, match=r"6000: .* n0 -> n1 .* \(2,991 more\) .* n2999 -> n0\."):
        read(chain)


def test_splices_that_double_are_refused(monkeypatch):
    monkeypatch.setitem(reader.LIMITS, "files", 200)
    for level in range(40):
        write(f"{level}.dag", f"SPLICE a {level + 1}.dag\nSPLICE b {level + 1}.dag\n")
    write("40.dag")
    with pytest.raises(InputError, match="over the limit of 200 files"):
        read("SPLICE s 0.dag\n")


@pytest.mark.parametrize("seed", range(4))
def test_mangled_files_are_read_or_refused(seed):
    chance, words = random.Random(seed), EVERYTHING.replace("\n", " \n ").split(" ")
    refused = 0
    for _ in range(150):
        mangled = words.copy()
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(mangled))
            mangled[at : at + chance.randint(0, 2)] = [
                chance.choice([*words, '"', '""', "\\", "\x85", "9" * 30, "%"])
            ]
        try:
            read(" ".join(mangled))
        except InputError:
            refused += 1
    assert 30 < refused < 150


def test_a_dag_is_known_by_its_first_statement():
    assert [
        looks_like_dag(text) for text in (EVERYTHING, "job = 1\nqueue", "include : x", "", "priority=3 + 4")
    ] == [True, False, False, False, False]


def test_a_node_gets_its_variables_and_the_dags():
    write(
        "n.sub",
        "executable = /bin/echo\nearly = file\nlate = file\n"
        "arguments = $(early) $(late) $(x) $(JOB) $(RETRY) $(DAG_PARENT_NAMES)\nqueue 2\n",
    )
    lines = 'JOB C$(x) n.sub\nPARENT A B CHILD C$(x)\nPRIORITY C$(x) 4\nVARS ALL_NODES spare="1"\n'
    lines += 'VARS C$(x) early="dag" x="p$(Process)"\nVARS C$(x) APPEND late="dag"\n'
    built = jobs_of(AB + lines, Rules(priority=10))
    assert built.values("Args") == ["file dag p0 C$(x) 2 A,B", "file dag p1 C$(x) 2 A,B"]
    names = "DAGNodeName DAGManJobId DAGParentNodeNames DAGManNodesLog JobBatchName JobPrio SubmitEventNotes"
    assert [built.values(name)[0] for name in names.split()] == [
        "C$(x)",
        7,
        "A,B",
        "/logs/$x.log",
        "flow.dag+7",
        14,
        "DAG Node: C$(x)",
    ]
    assert built.warnings == []
    assert jobs_of(AB + lines, Rules(appends_vars=True)).values("Args")[0].startswith("dag dag")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('VARS B x="--at \\"10 30\\""', "n.sub:2: node B (flow.dag:2): arguments: "),
        ("JOB C gone.sub", "flow.dag:3: node C: cannot read gone.sub"),
        (
            "JOB C bad.sub DIR d\nPARENT A CHILD C",
            "d/bad.sub:2: node C (flow.dag:3): should_transfer_files: ",
        ),
        (
            "JOB C {\n\n# note\nexecutable = gone\n}",
            "flow.dag:6: node C (flow.dag:3): executable: there is no file",
        ),
        (
            "JOB C {\nexecutable = /bin/true\nlog = no/log\n}",
            "flow.dag:5: node C (flow.dag:3): there is no directory",
        ),
        (
            "JOB C {\nexecutable = /bin/true\nqueue 0\n}",
            "flow.dag:3: node C: its description queues no jobs.",
        ),
        ("SUBDAG EXTERNAL S in.dag DIR d\nPARENT A CHILD S", "d/bad.sub:2: node X (d/in.dag:1): "),
    ],
)
def test_a_broken_node_is_found_before_the_dag_is_queued(lines, message):
    write("d/bad.sub", "executable = /bin/true\nshould_transfer_files = maybe\nqueue\n")
    write("d/in.dag", "JOB X bad.sub\n")
    with pytest.raises(InputError) as refused:
        inspect(f"{AB}{lines}\n")
    assert str(refused.value).startswith(message)


@pytest.mark.parametrize(
    "lines",
    [
        "JOB C made.sub\nPARENT A CHILD C",
        "JOB C made.sub\nSCRIPT PRE C make.sh",
        "JOB C empty.sub\nPARENT A CHILD C",
        "JOB C {\nexecutable = built\n}\nPARENT A CHILD C",
        "JOB C {\nexecutable = /bin/true\nqueue x from made.txt\n}\nPARENT A CHILD C",
        "SUBDAG EXTERNAL C made.dag\nPARENT A CHILD C",
    ],
)
def test_what_may_yet_be_made_is_only_warned_of(lines):
    script("make.sh", "")
    write("empty.sub")
    assert [line for line in inspect(f"{AB}{lines}\n") if "node C" in line and "will fail unless" in line]


def test_checking_runs_no_command_and_skips_what_will_not_run(tmp_path):
    script("lister", "touch ran")
    assert (
        inspect(
            "JOB A {\nexecutable = /bin/true\nqueue x from ./lister |\n}\nJOB B gone NOOP\nJOB C gone DONE\n"
        )
        == []
    )
    assert not (tmp_path / "ran").exists()


def test_a_script_that_cannot_run_is_warned_of():
    write("plain.sh", "#!/bin/sh\n")
    assert inspect(f"{AB}SCRIPT POST A plain.sh\n") == [
        "flow.dag:3: the script plain.sh has no execute bit. Run chmod +x on it."
    ]


def test_a_rescue_file_is_read_as_it_was_written():
    text = AB + 'JOB "odd\\\\" n.sub\nJOB \'"q"\' n.sub\nRETRY B 5\n'
    dag, warnings = read(text), Warnings()
    lines = rescue_lines(dag, [dag.nodes[0], *dag.nodes[2:]], [dag.nodes[1]], [(dag.nodes[1], 2)], "today")
    write("rescue", "".join(lines) + "DONE gone\n")
    apply_rescue(Host(), dag, "rescue", warnings, resets_retries=False)
    assert [(node.name, node.is_done, node.retries) for node in dag.nodes[1:]] == [
        ("B", False, 2),
        ("odd\\", True, 0),
        ('"q"', True, 0),
    ]
    assert "no node gone any more" in warnings.lines()[0]
