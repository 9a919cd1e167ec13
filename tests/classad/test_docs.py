"""The reference page must say what the code does."""

import doctest
import re
from pathlib import Path

from kuntur import classad
from kuntur.classad import limits
from kuntur.classad.functions.table import BUILTINS

PAGE = (Path(__file__).parents[2] / "docs" / "classads.md").read_text(encoding="utf-8")


def table(heading: str) -> dict[str, str]:
    """The first two columns of the table under a heading."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return dict(re.findall(r"^\| (.*?) \| (.*?) \|", section, re.MULTILINE)[1:])


def test_the_examples_run() -> None:
    names = {name: getattr(classad, name) for name in classad.__all__}
    for text in (*re.findall(r"```pycon\n(.*?)```", PAGE, re.DOTALL), classad.__doc__):
        result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, names, "", None, 0))
        assert result.attempted
        assert not result.failed


def test_every_function_is_listed() -> None:
    listed = re.findall(r"`(\w+)`", " ".join(table("Functions").values()))
    assert sorted(listed) == sorted(["ifThenElse", *(builtin.name for builtin in BUILTINS.values())])


def test_the_limits_are_the_stated_ones() -> None:
    stated = [value.split()[0] for value in table("Limits").values()]
    assert stated == [f"{value:,}" for name, value in vars(limits).items() if name.endswith("_MAX")]
