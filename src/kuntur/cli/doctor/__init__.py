"""`kuntur doctor`. A process of its own does the looking, since one that meets a hung mount may never end."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator

from msgspec import msgpack

from kuntur.cli.doctor.verdicts import Order, Verdict
from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.terminal import count_of, printable
from kuntur.protocol.access import parse_join
from kuntur.system import children, native
from kuntur.system.home import Home
from kuntur.system.wire import Broken, Wire

SECONDS_DEFAULT = 10
# On top of the examination's own limits, for it to start and for the scheduler's checks.
MARGIN_SECONDS = 30
_INDENT = 22

SYNTAX = Syntax(
    "doctor",
    "[JOIN]",
    "Checks the pool or the worker in KUNTUR_HOME, the pool in KUNTUR_POOL, or the one that JOIN leads to,\n"
    "and says what to do about each problem. JOIN is an invite or a token, and is not used up.\n"
    "Exits 0 only if there is no problem.",
    [
        Flag("c[onfig]", "FILE", "Check this configuration file too, as the daemons' --config reads it"),
        Flag("t[imeout]", "SECONDS", f"How long to wait for each answer (default: {SECONDS_DEFAULT})"),
    ],
    [
        "kuntur doctor",
        "kuntur doctor kuntur://...    # on a new machine: could it join?",
        "KUNTUR_HOME=/var/lib/kuntur kuntur doctor --config /etc/kuntur.config",
    ],
)


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    if len(arguments.operands) > 1:
        raise SYNTAX.error("Give one join string.")
    join = None
    if arguments.operands:
        join = parse_join(arguments.operands[0], "The join string", "kuntur invite")
    elif text := os.environ.get("KUNTUR_POOL"):
        join = parse_join(text, "The value of KUNTUR_POOL", "kuntur token")
    config = arguments.value("config")
    order = Order(
        os.fsencode(Home.from_environment().path),
        join,
        os.fsencode(os.path.abspath(config)) if config else None,
        arguments.integer("timeout", least=1, most=3600) or SECONDS_DEFAULT,
    )
    problems = 0
    for verdict in _examine(order):
        problems += verdict.level == "PROBLEM"
        print(_text(verdict), flush=True)
    print(f"\n{count_of(problems, 'problem')}." if problems else "\nNo problems.")
    return 1 if problems else 0


def _examine(order: Order) -> Iterator[Verdict]:
    ours, theirs = native.pair()
    ours.settimeout(2 * order.seconds + MARGIN_SECONDS)
    examiner = children.start("kuntur.cli.doctor.examination", [theirs])
    try:
        with Wire(ours) as wire:
            wire.send(order)
            verdicts: msgpack.Decoder[Verdict | None] = msgpack.Decoder(Verdict | None)
            while verdict := wire.receive(verdicts):
                yield verdict
    except Broken as error:
        yield Verdict("PROBLEM", "doctor", f"The checks did not finish: {error}.", "Run them again.")
    finally:
        examiner.kill()


def _text(verdict: Verdict) -> str:
    width = max(shutil.get_terminal_size().columns, 2 * _INDENT) if sys.stdout.isatty() else sys.maxsize
    paragraphs = [verdict.text, *[f"To do: {verdict.remedy}"] * bool(verdict.remedy)]
    lines = [
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(
            printable(paragraph), width - _INDENT - 1, break_long_words=False, break_on_hyphens=False
        )
    ]
    return f"{verdict.level:8}{verdict.topic:{_INDENT - 8}}" + ("\n" + " " * _INDENT).join(lines)
