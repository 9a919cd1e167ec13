"""The manual's examples, and what `import kuntur` offers."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kuntur
import kuntur.htcondor

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text()


@pytest.mark.lab
@pytest.mark.filterwarnings("error::kuntur.KunturWarning")
def test_every_example_does_what_the_page_shows(pool):
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGE)
    assert {language for language, _ in blocks} == {"pycon"}
    text = "\n".join(block for _, block in blocks)
    examples = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, "api.md", None, 0)
    failed, tried = doctest.DocTestRunner().run(examples)
    assert (failed, tried > 20) == (0, True)


def test_the_page_mentions_all_that_is_public():
    modules = [kuntur, kuntur.htcondor]
    classes = [
        kuntur.Pool,
        kuntur.JobState,
        *map(kuntur.htcondor.__dict__.get, ["Schedd", "Collector", "Submit"]),
    ]
    names = [name for module in modules for name in module.__all__ if getattr(module, name)]
    names += [name for kind in classes for name in vars(kind) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"[`.]{name.removesuffix('s')}s?\b", PAGE)] == []


def test_type_checkers_are_told_of_the_same_names():
    stub = Path(kuntur.__file__).with_suffix(".pyi").read_text()
    assert sorted(re.findall(r" as (\w+)", stub)) == kuntur.__all__


def test_importing_the_package_loads_nothing_else():
    program = "import sys, kuntur; print(*(name for name in sys.modules if 'kuntur.' in name), end='')"
    assert subprocess.check_output([sys.executable, "-c", program]) == b""
