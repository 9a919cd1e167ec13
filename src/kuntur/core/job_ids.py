"""Finds the job ids to which a constraint confines itself, so that an index can be used for it."""

from kuntur.classad.engine import Expr, conjuncts, disjuncts, equated

IDS_MAX = 100_000

# A cluster and a proc, where None stands for any.
Pattern = tuple[int | None, int | None]
_ANY: set[Pattern] = {(None, None)}


def confined_to(constraint: Expr) -> set[tuple[int, int | None]] | None:
    """(cluster, proc or None) for every job for which the constraint can be true; or None if any could."""
    patterns = _patterns(constraint)
    ids = {(cluster, proc) for cluster, proc in patterns if cluster is not None}
    return (
        {pair for pair in ids if max(pair[0], pair[1] or 0) < 1 << 31} if len(ids) == len(patterns) else None
    )


def _patterns(expr: Expr) -> set[Pattern]:
    if len(alternatives := disjuncts(expr)) > 1:
        found: set[Pattern] = set()
        for alternative in alternatives:
            found |= _patterns(alternative)
        return found if len(found) <= IDS_MAX else _ANY
    if len(conditions := conjuncts(expr)) > 1:
        found = _ANY
        for condition in conditions:
            found = _both(found, _patterns(condition))
        return found
    key, numbers = equated(conditions[0]) or ("", ())
    if key == "clusterid":
        return {(number, None) for number in numbers}
    return {(None, number) for number in numbers} if key == "procid" else _ANY


def _both(first: set[Pattern], second: set[Pattern]) -> set[Pattern]:
    """May allow too much, since the constraint is still evaluated."""
    if len(first) * len(second) > IDS_MAX:
        return first
    return {
        (other if cluster is None else cluster, other_proc if proc is None else proc)
        for cluster, proc in first
        for other, other_proc in second
        if (None in (cluster, other) or cluster == other)
        and (None in (proc, other_proc) or proc == other_proc)
    }
