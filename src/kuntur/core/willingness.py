"""A machine's Requirements, which are usually its START, sorted by what each condition depends on."""

from collections.abc import Collection, Iterator

from kuntur.classad.engine import Expr, Scope, conjuncts, evaluate, is_true, parse
from kuntur.core.reach import reach


class Willingness:
    """Conditions that read no job are judged once for all jobs, so a desktop in use costs nothing.

    `lasting` are those that do not change with the clock or with the machine's `changing` attributes. A
    machine `is_restless` if some others do change so, and read the job too.
    """

    def __init__(self, scope: Scope, sizes: Collection[str], changing: Collection[str]) -> None:
        self.own: list[Expr] = []
        self.lasting: list[Expr] = []
        self.watched: set[str] = set()
        self.reads_clock = self.is_restless = False
        for condition in _conditions(scope, parse("requirements"), set()):
            found = reach(scope, condition)
            watched = found.own.intersection(changing)
            self.watched |= watched
            self.reads_clock |= found.is_volatile
            reads_job = found.reads_target or not found.own.isdisjoint(sizes)
            if not reads_job:
                self.own.append(condition)
            if not watched and not found.is_volatile:
                self.lasting.append(condition)
            elif reads_job:
                self.is_restless = True

    def refusal(self, scope: Scope, wall: float) -> Expr | None:
        """A condition that turns down every job just now."""
        return next((each for each in self.own if not is_true(evaluate(each, scope, now=wall))), None)


def _conditions(scope: Scope, whole: Expr, seen: set[str]) -> Iterator[Expr]:
    """Looks through `&&`, and through names that stand for more of it."""
    for part in conjuncts(whole):
        key = part.text.lower().removeprefix("my.")
        if len(seen) < 20 and key not in seen and isinstance(named := scope.lookup(key), Expr):
            seen.add(key)
            yield from _conditions(scope, named, seen)
        else:
            yield part
