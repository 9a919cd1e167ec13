"""Completion, and the examples in each command's help."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest

from kuntur.cli import candidates as completing
from kuntur.cli.candidates import candidates, syntax_of
from kuntur.cli.commands import COMMANDS
from kuntur.cli.flags import Syntax
from kuntur.cli.main import main
from tests.support.pools import KUNTUR, write
from tests.support.terminal import Terminal


class Parsed(BaseException):
    pass


def command_in(example):
    """Its arguments to `kuntur`, without the shell's own syntax."""
    text = re.search(r"(?<![/\w])(?:kuntur |condor_).*", example)[0].removeprefix("kuntur ")
    words = shlex.shlex(text.replace(')"', ""), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    return list(takewhile(lambda word: word not in ("|", ">", "&", "&&"), words))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_examples_whose_flags_parse(name, monkeypatch):
    def parse_only(syntax, argv):
        parse(syntax, argv)
        raise Parsed(syntax.command)

    examples, parse, shown = syntax_of(name).examples, Syntax.parse, set()
    assert examples, f"Give the Syntax of {name} some examples."
    monkeypatch.setattr(Syntax, "parse", parse_only)
    for example in examples:
        with pytest.raises(Parsed) as parsed:
            main(command_in(example))
        shown.add(parsed.value.args[0])
    assert name in shown


@pytest.mark.parametrize(
    ("line", "words", "paths"),
    [
        ("kuntur hi", ["history"], "none"),
        ("kuntur help hi", ["history"], "none"),
        ("kuntur q -hol", ["-hold"], "none"),
        ("/bin/condor_q --hel", ["--held", "--help"], "none"),
        ("kuntur condor_rm -for", ["-forcex"], "none"),
        ("kuntur q -af Owner -hol", ["-hold"], "none"),
        ("kuntur hold -reason -al", [], "none"),
        ("kuntur submit ", [], "files"),
        ("kuntur submit -- -", [], "files"),
        ("kuntur submit -nonsense ", [], "files"),
        ("kuntur submit -batch ", [], "none"),
        ("kuntur submit -batch-name x ", [], "files"),
        ("kuntur up --config ", [], "files"),
        ("kuntur up --config=a", [], "files"),
        ("kuntur up --config =", [], "files"),
        ("kuntur up --config = a", [], "files"),
        ("kuntur shims ", [], "folders"),
        ("kuntur completion ", ["bash", "fish", "zsh"], "none"),
        ("kuntur rm ", [], "none"),
        ("kuntur nonsense -", [], "none"),
    ],
)
def test_candidates_without_a_pool(line, words, paths):
    found = candidates(line.split(" "))
    assert (list(found.words), found.paths) == (words, paths)


def test_jobs_and_machines_come_from_the_pool(pool, monkeypatch):
    monkeypatch.setattr(completing, "POOL_SECONDS", 60)
    cluster = pool.submit("executable = /bin/true\nhold = true\nbatch_name = big\nlog =\nqueue 1000000")

    assert candidates(["kuntur", "rm", ""]).words == {str(cluster): "big"}
    assert len(candidates(["kuntur", "why", f"{cluster}."]).words) == completing.FROM_POOL_MAX
    assert candidates(["kuntur", "why", f"{cluster}.123456"]).words == {f"{cluster}.123456": "held"}
    assert len(candidates(["kuntur", "drain", ""]).words) == 1


SHELLS = {
    "bash": (["bash", "--norc", "--noprofile"], 'eval "$(kuntur completion bash)"'),
    "zsh": (["zsh", "-f"], 'autoload -U compinit; compinit -u -D; eval "$(kuntur completion zsh)"'),
    "fish": (["fish", "--no-config"], "set fish_autosuggestion_enabled 0; kuntur completion fish | source"),
}


@pytest.mark.lab
@pytest.mark.parametrize("shell", SHELLS)
def test_a_real_shell_completes(shell, tmp_path, monkeypatch):
    """Each line runs a stand-in that shows the arguments that it was given."""
    monkeypatch.chdir(tmp_path)
    write("my sweep.sub")
    write("stand-ins/condor_q", '#!/bin/sh\nprintf "<%s>" "$@"; echo " ran"\n', 0o755)
    real = f'[ "$1" = completion ] && exec {shlex.join(KUNTUR)} "$@"'
    write("stand-ins/kuntur", f'#!/bin/sh\n{real}\nexec condor_q "$@"\n', 0o755)
    monkeypatch.setenv("PATH", str(Path("stand-ins").absolute()), prepend=":")
    for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    # fish would otherwise set about reading every manual page.
    (tmp_path / "home/fish/generated_completions").mkdir(parents=True)
    argv, load = SHELLS[shell]
    with Terminal(argv, columns=200) as terminal:
        terminal.type(f"{load}; kuntur loaded\n")
        terminal.wait_for("<loaded> ran")
        for typed, given in [
            ("kuntur hist\t-forw\t", "<history><-forwards>"),
            ("kuntur run my\t", "<run><my sweep.sub>"),
            ("kuntur up --config=my\t", "<up><--config=my sweep.sub>"),
            ("condor_q --nobat\t", "<--nobatch>"),
        ]:
            terminal.type(typed + "\n")
            terminal.wait_for(f"{given} ran")
