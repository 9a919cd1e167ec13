"""Explains which of a job's terms the pool's GPUs fail to meet."""

from kuntur.classad.engine import (
    Expr,
    TextScope,
    conjuncts,
    evaluate_attribute,
    references,
    to_old,
    value_text,
)
from kuntur.core import gpus
from kuntur.core.machine import Offer
from kuntur.core.matching.groups import Group
from kuntur.core.values import readable, whole
from kuntur.core.wording import range_of, some
from kuntur.protocol.api import Condition
from kuntur.protocol.jobs import Ad
from kuntur.protocol.shares import Obstacle


def _terms(group: Group, offers: list[Offer], wall: float) -> list[Expr]:
    if not any(whole(group.ad, "requestgpus", offer, wall) for offer in offers):
        return []
    terms = group.ad.lookup(gpus.TERMS)
    return conjuncts(terms) if isinstance(terms, Expr) else []


def _meeting(group: Group, offer: Offer, wall: float, term: Expr | None = None) -> int:
    return len(gpus.meeting(group.ad, offer, offer.size.devices, wall, term))


def conditions(group: Group, offers: list[Offer], wall: float) -> list[Condition]:
    """Each term as a condition that a machine meets if enough of its GPUs do."""
    return [
        Condition(
            f"countMatches({term.text},TARGET.AvailableGPUs) >= RequestGPUs",
            sum(_meeting(group, offer, wall, term) >= _wanted(group, offer, wall) for offer in offers),
        )
        for term in _terms(group, offers, wall)
    ]


def _wanted(group: Group, offer: Offer, wall: float) -> int:
    return whole(group.ad, "requestgpus", offer, wall) or 0


def unsuited(group: Group, job: str, offers: list[Offer], wall: float) -> Obstacle | None:
    """Why no machine would have the GPUs for the job even if it were empty, if that is so."""
    if any(_wanted(group, offer, wall) <= 0 for offer in offers):
        return None
    if not any(offer.size.amount("gpus") for offer in offers):
        remedy = "A worker's log says what it found. MACHINE_RESOURCE_GPUs declares GPUs that it did not."
        return Obstacle("too_large", "asks for a GPU, and no machine has one", remedy)
    terms = _terms(group, offers, wall)
    if not terms or any(_meeting(group, offer, wall) >= _wanted(group, offer, wall) for offer in offers):
        return None
    remedy = (
        f"See `kuntur status -gpus`, and change the terms with `kuntur qedit {job} RequireGPUs 'EXPRESSION'`."
    )
    devices = [properties for offer in offers for properties in offer.machine.gpus.values()]
    for term in terms:
        if not any(_meeting(group, offer, wall, term) for offer in offers):
            sentence = f"needs GPUs with {term.old_text}, which no GPU meets{_facts(group, term, devices)}"
            return Obstacle("requirements", readable(sentence), remedy)
    together = " && ".join(term.old_text for term in terms)
    best = max(offers, key=lambda offer: _meeting(group, offer, wall))
    if count := _meeting(group, best, wall):
        wanted = _wanted(group, best, wall)
        sentence = f"needs {wanted} GPUs with {together}, and no machine has more than {count} of those"
    else:
        kinds = some(sorted(set(map(gpus.describe, devices))), ", ")
        sentence = f"needs GPUs with {together}, and no one GPU meets all of that (there are {kinds})"
    return Obstacle("requirements", readable(sentence), remedy)


def busy(group: Group, spare: list[Offer], wall: float) -> str | None:
    """Free GPUs that stay unused while the job waits look like a fault, unless this is said."""
    terms = _terms(group, spare, wall)
    if not terms or any(_meeting(group, offer, wall) >= _wanted(group, offer, wall) for offer in spare):
        return None
    return readable(f"is waiting for GPUs with {' && '.join(term.old_text for term in terms)} to come free")


def _facts(group: Group, term: Expr, devices: list[Ad]) -> str:
    spelt = {name.lower(): name for properties in devices for name in properties}
    words = {word.lower(): word for word in term.old_text.replace("(", " ").split()}
    facts = []
    for key in sorted(references(term).bare, key=lambda key: (key in spelt, key)):
        name = spelt.get(key) or words.get(key, key)
        if key in spelt:
            given = {value for each in devices if (value := TextScope(each).lookup(key)) is not None}
            facts.append(f"{name} is {range_of(given)}")
        elif group.ad.lookup(key) is not None:
            facts.append(f"{name} is {to_old(value_text(evaluate_attribute(key, group.ad)))}")
        else:
            facts.append(f"none defines {name}")
    return f" ({'; '.join(facts)})" if facts else ""
