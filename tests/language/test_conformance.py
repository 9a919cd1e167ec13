"""Submit files with the ads that HTCondor 25.7.2 made of them.

NAME.json has `jobs`, with values in the old ClassAd syntax, or `error`, and perhaps `env`. A `tag` marks
an answer of HTCondor's that is a bug.
"""

import json
from pathlib import Path

import pytest

from kuntur.classad import engine
from kuntur.errors import InputError
from tests.language.submitting import build

CASES = Path(__file__).resolve().parent / "conformance"
ANSWERS = {path.stem: json.loads(path.read_text()) for path in sorted(CASES.glob("*.json"))}


def built(name):
    return build(CASES, (CASES / f"{name}.sub").read_bytes(), environ=ANSWERS[name].get("env", {}))


@pytest.mark.parametrize("name", [name for name, it in ANSWERS.items() if "jobs" in it and "tag" not in it])
def test_ads_agree(name):
    ads, expected = built(name).ads, ANSWERS[name]["jobs"]

    assert len(ads) == len(expected)
    for ad, job in zip(ads, expected, strict=True):
        wanted = {
            key: engine.parse_old(text.replace("$SUBMIT_DIR", str(CASES))).text for key, text in job.items()
        }
        assert {key: ad.get(key) for key in wanted} == wanted


@pytest.mark.parametrize("name", [name for name, it in ANSWERS.items() if "error" in it])
def test_refusals_agree(name):
    with pytest.raises(InputError, match=r"^job\.sub"):
        built(name)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("queue-from-blank-row", ["1+2", "3+4"]),
        ("queue-from-empty-arguments", ["-v", None]),
        ("queue-zero", []),
    ],
)
def test_htcondor_bugs_are_not_copied(name, arguments):
    assert built(name).values("Args") == arguments
