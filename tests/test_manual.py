"""The manual's lists of commands and knobs are whole and true, and its links lead somewhere."""

import re
from pathlib import Path

from kuntur.cli import commands as tools
from kuntur.core.support import NOT_ACTED_ON
from kuntur.language import policies
from kuntur.language.submit.commands import COMMANDS
from kuntur.settings import load_settings
from kuntur.settings.knobs import Knobs
from kuntur.system.home import Home

DOCS = Path(__file__).parents[1] / "docs"


def section(page, heading):
    marks = heading.split()[0]
    text = (DOCS / page).read_text().split(f"\n{heading}\n")[1]
    return re.split(rf"\n#{{2,{len(marks)}}} ", text)[0]


def names(text, column=None):
    """What the rows of tables have in backquotes."""
    rows = [line.split("|")[1:] for line in text.splitlines() if line.startswith("|")]
    cells = (cell for row in rows for cell in (row if column is None else [row[column]]))
    return [name for cell in cells for name in re.findall(r"`([^`]+)`", cell)]


def test_each_submit_command_has_one_verdict():
    columns = {"Supported": 1, "Different": 0, "Accepted, with nothing to do": 0, "Not acted on": None}
    listed = [
        name
        for heading, column in columns.items()
        for name in names(section("compatibility.md", f"### {heading}"), column)
    ]
    assert sorted(listed) == sorted([*COMMANDS, "request_NAME"])


def test_the_commands_that_are_said_to_be_warned_of_are():
    warned = {word for text, _ in NOT_ACTED_ON.values() for word in re.findall(r"\w+", text.split("(")[0])}
    assert set(names(section("compatibility.md", "### Not acted on"), 1)) == warned & COMMANDS.keys()


def test_each_tool_is_listed_on_the_right_side():
    present, absent = section("compatibility.md", "## Tools").split("| Kuntur lacks |")
    ours = {f"condor_{name}" for name, command in tools.COMMANDS.items() if command.in_htcondor}
    assert set(names(present, 0)) == ours
    assert ours.isdisjoint(names(absent, 0))


def test_each_knob_is_listed_and_each_listed_knob_is_read(tmp_path, monkeypatch):
    read, text = set(), Knobs.text
    monkeypatch.setattr(Knobs, "text", lambda self, name: read.add(name) or text(self, name))
    listed = {name for name in names(section("configuration.md", "## Knobs")) if not name.startswith("_")}
    families = {name.replace("<NAME>", "Some") for name in listed if "<" in name}
    values = {name: "" if "DYNAMIC" in name else "1" for name in families} | {"GROUP_NAMES": "Some"}
    (tmp_path / "config").write_text("".join(f"{name} = {value}\n" for name, value in values.items()))
    load_settings(Home(str(tmp_path)), None)

    stems = {re.sub(r"(?<=.)_VANILLA$|(?<!GROUP)(?<!RESOURCE)_NAMES$", "", name) for name in read}
    assert stems - policies.MACROS.keys() == {name.replace("<NAME>", "Some") for name in listed}


def test_the_knobs_that_are_said_to_do_nothing_say_so(tmp_path):
    families = names(section("compatibility.md", "## Knobs").split("| Family |")[1], 0)
    (tmp_path / "config").write_text("".join(f"{name.replace('*', 'SOME')} = 1\n" for name in families))
    warnings = load_settings(Home(str(tmp_path)), None).warnings
    assert [warning for warning in warnings if "has no meaning in Kuntur" not in warning] == []
    assert len(warnings) == len(families)


def test_links_between_pages_lead_to_headings():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in DOCS.glob("*.md"):
        for target, anchor in re.findall(r"\]\(([\w-]+\.md)?#([^)]+)\)", page.read_text()):
            assert anchor in anchors(DOCS / (target or page.name)), f"{page.name}: {target}#{anchor}"
