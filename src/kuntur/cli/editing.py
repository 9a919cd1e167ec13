"""`kuntur qedit` and `kuntur prio`."""

import re
from collections.abc import Iterator

from kuntur.classad import engine
from kuntur.cli import selecting
from kuntur.cli.flags import Arguments, Flag, Syntax, UsageError, suggestion
from kuntur.cli.terminal import advise, count_of, printable, write
from kuntur.client.pool import Pool
from kuntur.errors import KunturError
from kuntur.language.host import Host
from kuntur.language.lines import decode
from kuntur.language.mistakes import BadValue
from kuntur.protocol.api import Act, Acted, JobQuery, Selection
from kuntur.protocol.jobs import Ad

QEDIT = Syntax(
    "qedit",
    "[CLUSTER | CLUSTER.PROC]... | [USER]  NAME VALUE | NAME=VALUE...",
    "Changes attributes of jobs in the queue. A VALUE is a ClassAd expression, so text needs double quotes.\n"
    "A running job's program and resources change at its next start.",
    flags=[
        selecting.CONSTRAINT,
        Flag("o[wner]", "USER", "This user's jobs"),
        Flag("j[obids]", "IDS", "These jobs, with commas between"),
        Flag("ed[its]", "FILE", "Take NAME = VALUE lines from FILE (- for standard input)"),
        Flag("dry[-run]", "", "Only say how many jobs would change"),
        selecting.POOL,
        selecting.NAME,
    ],
    examples=[
        "kuntur qedit 12 RequestMemory 4096",
        """kuntur qedit -constraint 'JobStatus == 5' Note '"second try"' """.rstrip(),
    ],
    unsupported="d[ebug] diag[nostic] for[ward]",
)
PRIO = Syntax(
    "prio",
    "[+N | -N] [CLUSTER | CLUSTER.PROC | USER]...",
    "Changes the order in which a user's own jobs start: the highest priority first.",
    flags=[
        Flag("p", "N", "Set the priority to N, in place of raising (+N) or lowering (-N) it"),
        Flag("a[ll]", "", "All of your jobs; for an administrator, everyone's"),
        Flag("po[ol]", "NAME", selecting.POOL.help),
        selecting.NAME,
    ],
    examples=["kuntur prio -p 10 12.3", "kuntur prio +5 12"],
)

_NOTHING_SET = "Transaction failed.  No attributes were set."
_CHANGE = re.compile(r"[+-][0-9]{1,9}")
_PRIORITY_MAX = 2**31 - 1


def qedit(argv: list[str]) -> int:
    # A negative value would be taken for a flag.
    arguments = QEDIT.parse([f" {word}" if re.match(r"-[0-9.]", word) else word for word in argv])
    selection, words = _edited_jobs(arguments)
    pairs = [*_file_pairs(arguments), *_pairs(words)]
    if not pairs:
        raise QEDIT.error("Say what to change: give an attribute's name and its value.")
    edits = {name: _value(name, text) for name, text in pairs}
    pool = selecting.chosen_pool(arguments)
    _advise_on_spelling(pool, selection, edits)
    if arguments.has("dry-run"):
        acted, tag = Acted(sum(rows.count for rows in pool.jobs(JobQuery(selection, [])))), "Dry-Run: "
    else:
        acted, tag = pool.act(Act("edit", selection, edits=edits)), ""
    if _report(acted):
        advise(_NOTHING_SET)
        return 1
    write(f'{tag}Set attribute "{name}" for {acted.done} matching jobs.\n' for name in edits)
    return 0


def _edited_jobs(arguments: Arguments) -> tuple[Selection, list[str]]:
    """Unless a flag says which jobs, the first operands do."""
    words, constraints = list(arguments.operands), arguments.values("constraint")
    named = [word for listed in arguments.values("jobids") for word in listed.replace(",", " ").split()]
    constraints += [f"Owner == {engine.to_old(engine.quote(user))}" for user in arguments.values("owner")]
    if not (named or constraints):
        if not words:
            raise QEDIT.error("Say which jobs: give ids, a user or a -constraint.")
        named.append(words.pop(0))
    while words and words[0][:1].isdigit():
        named.append(words.pop(0))
    return selecting.selection(named, constraints), words


def _pairs(words: list[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        name, equals, text = word.partition("=")
        if (value := text if equals else next(rest, None)) is None:
            raise QEDIT.error(f"{printable(word)} must be followed by its value.")
        yield name.strip(), value


def _file_pairs(arguments: Arguments) -> Iterator[tuple[str, str]]:
    for path in arguments.values("edits"):
        try:
            data = Host().read_stdin() if path == "-" else Host().read(path)
        except BadValue as mistake:
            raise KunturError(f"-edits: {mistake.cause}. {mistake.remedy}.") from None
        for number, line in enumerate(decode(data, path).split("\n"), 1):
            name, equals, text = line.strip().partition("=")
            if name and not name.startswith("#"):
                if not equals:
                    raise KunturError(f"{path}:{number}: the line has no =. Write NAME = VALUE.")
                yield name.strip(), text


def _value(name: str, text: str) -> str:
    if not engine.is_attribute_name(name):
        cause = f'illegal attribute-name specified for attribute "{printable(name)}".'
        raise UsageError(f"Update aborted, {cause}\n{_NOTHING_SET}")
    try:
        return engine.parse_old(text).text
    except engine.ExpressionError as error:
        raise UsageError(
            f"Update aborted, illegal value for : {name}\n{_NOTHING_SET}\n"
            f"The value is not a ClassAd expression: {error.cause}. Put text in double quotes, and give "
            "sizes with no unit: RequestMemory in MB, RequestDisk in KB."
        ) from None


def _advise_on_spelling(pool: Pool, selection: Selection, edits: Ad) -> None:
    known = {name.lower(): name for rows in pool.jobs(JobQuery(selection, limit=1)) for name in rows.shared}
    for name in edits:
        if name.lower() not in known and (hint := suggestion(name, known, cutoff=0.9)):
            spelt = re.sub(r"\w+", lambda word: known.get(word[0], word[0]), hint)
            advise(f"WARNING: the job had no attribute {name}.{spelt}")


def _report(acted: Acted) -> int:
    for warning in acted.warnings:
        advise(f"WARNING: {warning}")
    if acted.denied:
        advise(f"Permission denied: {count_of(acted.denied, 'job')} of other users stayed untouched.")
    elif not acted.done:
        advise("No job in the queue matches.")
    return 0 if acted.done else 1


def prio(argv: list[str]) -> int:
    changes = [at for at, word in enumerate(argv) if _CHANGE.fullmatch(word) and argv[at - 1 : at] != ["-p"]]
    arguments = PRIO.parse([word for at, word in enumerate(argv) if at not in changes])
    if len(changes) + arguments.has("p") != 1:
        raise PRIO.error("Say how: give one of -p N, +N and -N.")
    if arguments.has("all") == bool(arguments.operands):
        raise PRIO.error("Say which jobs: give either -a, or ids or users.")
    selection = selecting.selection(arguments.operands, [])
    if changes:
        request = Act("edit", selection, priority_change=int(argv[changes[0]]))
    else:
        priority = arguments.integer("p", least=-_PRIORITY_MAX, most=_PRIORITY_MAX)
        request = Act("edit", selection, edits={"JobPrio": str(priority)})
    return _report(selecting.chosen_pool(arguments).act(request))
