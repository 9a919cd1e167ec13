"""Random expressions must print and evaluate as they do in HTCondor's `classad2`."""

from types import ModuleType

from hypothesis import given, settings

from kuntur import classad
from tests.classad.expressions import MY, SEEDED, SEEDS, TARGET, expressions
from tests.classad.oracle import classad2


def outcome(library: ModuleType, text: str) -> tuple[str, str]:
    """The expression and its value as text, which shows types, NaN and strings that are not UTF-8."""
    tree = library.ExprTree(text)
    my, target = library.ClassAd(MY), library.ClassAd(TARGET)
    my["value"] = tree
    shown = library.ExprTree("isList(value) || isClassAd(value) ? string(value) : value")
    return repr(tree), repr(shown.simplify(my, target))


@settings(SEEDED, max_examples=100)
@given(SEEDS)
def test_expressions_agree(seed: int) -> None:
    for text in expressions(seed):
        assert outcome(classad, text) == outcome(classad2, text), text
