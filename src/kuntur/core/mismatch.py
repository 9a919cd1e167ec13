"""Explains why machines do not suit a job, or lack the room for it."""

import re
from collections.abc import Iterator

from kuntur.classad.engine import Expr, evaluate, is_true, parse, references
from kuntur.core import gpu_mismatch
from kuntur.core.machine import Offer
from kuntur.core.matching.groups import Group
from kuntur.core.run_as_owner import AS_OWNER
from kuntur.core.values import readable, string
from kuntur.core.windows.matching import modernised
from kuntur.core.wording import range_of, some
from kuntur.protocol.shares import Obstacle

_CONTAINER_OFFERS = {"hascontainer", "hasdocker", "hassingularity"}
_UNIT_BYTES = {"memory": 1 << 20, "disk": 1 << 10}
_UNITS = ((1 << 40, "TB"), (1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "KB"))


def meets(group: Group, condition: Expr, offer: Offer, wall: float) -> bool:
    return is_true(evaluate(condition, group.ad, offer, now=wall))


def unsuited(group: Group, job: str, offers: list[Offer], wall: float) -> Obstacle:
    """Why none of the machines could run the job, even if it were empty."""
    if not offers:
        sentence = "has no machine to run on: no worker is connected"
        return Obstacle("no_machines", sentence, "Add a machine with `kuntur invite` and `kuntur worker`.")
    if lack := gpu_mismatch.unsuited(group, job, offers, wall):
        return lack
    whose = f"the largest of {len(offers):,} machines has" if len(offers) > 1 else "the only machine has"
    for attribute, most, sentence in shortages(group, offers, wall, whose):
        remedy = f"Ask for less with `kuntur qedit {job} {attribute} {most}`, or add a larger machine."
        return Obstacle("too_large", sentence, remedy)
    remedy = (
        f"See `kuntur q -better-analyze {job}`, "
        f"and change them with `kuntur qedit {job} Requirements 'EXPRESSION'`."
    )
    for part in group.conditions:
        if not any(meets(group, part, offer, wall) for offer in offers):
            if part.text.lower().removeprefix("target.") in _CONTAINER_OFFERS:
                return _no_runtime(offers)
            sentence = (
                f"requires {part.old_text}, which no machine meets{_what_is_offered(group, part, offers)}"
            )
            return Obstacle("requirements", readable(sentence), _replacement(group, job) or remedy)
    if not any(
        group.accepts(offer, wall) and offer.size.covers(group.request(offer, wall)) for offer in offers
    ):
        return Obstacle("requirements", "has requirements that no one machine meets together", remedy)
    if strangers := _other_accounts(group, offers, wall):
        return strangers
    sentence = "is turned down by the START expression of every machine that suits it"
    return Obstacle("start", sentence, "`kuntur status -af Machine Start` shows what they accept.")


def _replacement(group: Group, job: str) -> str:
    """For requirements that name Windows, or its processors, as HTCondor did long ago."""
    old = " && ".join(
        f"({part.old_text})" if "||" in part.old_text else part.old_text for part in group.conditions
    )
    if (new := modernised(old)) == old:
        return ""
    return readable(
        'Every Windows machine now has OpSys == "WINDOWS", and Arch == "X86_64" runs 32-bit programs too. '
        f"Write that in the submit file, or run: kuntur qedit {job} Requirements '{new}'"
    )


def _other_accounts(group: Group, offers: list[Offer], wall: float) -> Obstacle | None:
    suitable = [offer for offer in offers if group.accepts(offer, wall)]
    others = [
        offer for offer in suitable if not is_true(evaluate(parse(AS_OWNER), offer, group.ad, now=wall))
    ]
    if len(others) < len(suitable):
        return None
    accounts = some(sorted({string(offer, "workeraccount") for offer in others}), " or ")
    return Obstacle(
        "start",
        readable(
            f"has run_as_owner, and the machines that suit it run jobs as {accounts}, not {group.owner}"
        ),
        "Submit it without run_as_owner, or start a worker there under its owner's account.",
    )


def _no_runtime(offers: list[Offer]) -> Obstacle:
    remedy = "Install Apptainer on a machine, and start its worker again."
    for offer in offers:
        if failure := string(offer, "containerofflinereason"):
            remedy = readable(f"On {offer.machine.host.name}, its test failed: {failure[:1000]}")
    return Obstacle("requirements", "runs in a container, and no machine has a working Apptainer", remedy)


def shortages(group: Group, offers: list[Offer], wall: float, whose: str) -> Iterator[tuple[str, int, str]]:
    """The attribute, the most on offer and a sentence, for each request that no offer meets."""
    requests = [group.request(offer, wall) for offer in offers]
    spelt = {key: name for offer in offers for key, name in offer.machine.resource_names.items()}
    for kind in requests[0].amounts():
        most = max(0, *(offer.size.amount(kind) for offer in offers))
        least = min(request.amount(kind) for request in requests)
        if least > most:
            asked, offered = _sizes(least, most, _UNIT_BYTES.get(kind, 0))
            what = (
                f"of {kind}" if kind in _UNIT_BYTES else "CPUs" if kind == "cpus" else spelt.get(kind, kind)
            )
            if kind == "disk" and _has_default_disk(group):
                what += " (the default; set request_disk to ask for less)"
            attribute = f"Request{spelt.get(kind, kind.capitalize())}"
            yield attribute, most, f"asks for {asked} {what}; {whose} {offered}"


def _has_default_disk(group: Group) -> bool:
    request = group.ad.lookup("requestdisk")
    return isinstance(request, Expr) and "transferinputsizemb" in references(request).bare


def _sizes(larger: int, smaller: int, unit_bytes: int) -> tuple[str, str]:
    """Both in the largest units that still tell them apart."""
    for largest in range(len(_UNITS) if unit_bytes else 0):
        first, second = (_size(amount * unit_bytes, largest) for amount in (larger, smaller))
        if first != second:
            return first, second
    return str(larger), str(smaller)


def _size(size: int, largest: int) -> str:
    unit, name = next((row for row in _UNITS[largest:] if size >= row[0]), _UNITS[-1])
    return f"{size / unit:.1f}".removesuffix(".0") + f" {name}"


def _what_is_offered(group: Group, condition: Expr, offers: list[Offer]) -> str:
    found = references(condition)
    spelt = {word.lower(): word for word in re.findall(r"\w+", condition.old_text)}
    facts = []
    for key in sorted(found.target | {key for key in found.bare if group.ad.lookup(key) is None}):
        name = spelt.get(key, key)
        given = {value for offer in offers if (value := offer.lookup(key)) is not None}
        facts.append(f"{name} is {range_of(given)}" if given else f"none defines {name}")
    return f" ({'; '.join(facts)})" if facts else ""
