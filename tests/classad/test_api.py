"""The public API. Where it claims to be `classad2`, the same lines run against both."""

import copy
import io
import pickle
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings

from kuntur import classad
from kuntur.classad import ClassAd, ClassAdException, ExprTree, parseAds
from tests.classad.expressions import MY, SEEDED, SEEDS, TARGET, expressions
from tests.classad.oracle import classad2

SAMPLE = r"""[b = 1; A = "é\\x\""; l = {1, b + 1, {}, [x = 1.5]}; n = [y = 2; z = {1}];
    u = undefined; e = error; r = 0.1; t = absTime("2020-01-02T03:04:05Z");
    x = b is !r; Requirements = TARGET.Cpus > b]"""

USES = {
    "str": lambda c, ad: str(ad),
    "repr": lambda c, ad: repr(ad),
    "old": lambda c, ad: ad.printOld(),
    "json": lambda c, ad: ad.printJson(),
    "items": lambda c, ad: (len(ad), list(ad.items())),
    "case": lambda c, ad: ("B" in ad, "z" in ad, ad["a"], ad.get("z", 5)),
    "eval": lambda c, ad: [ad.eval(name) for name in ad],
    "lookup": lambda c, ad: (ad.lookup("b"), str(ad.lookup("l")), type(ad.lookup("b")).__name__),
    "assign": lambda c, ad: (ad.update(B=None, k=[1, (2.5, {"m": b"x"})], v=c.Value.Error), ad),
    "assign time": lambda c, ad: c.ClassAd({"t": datetime(2020, 1, 2, tzinfo=UTC)}),
    "delete": lambda c, ad: (ad.pop("L"), list(ad)),
    "nested copy": lambda c, ad: (ad["n"].clear(), ad["n"]),
    "equality": lambda c, ad: (ad == c.ClassAd(SAMPLE), ad == c.ClassAd(), ad["x"] == c.ExprTree("b is !r")),
    "matches": lambda c, ad: [(c.ClassAd({"Cpus": n}).matches(ad), ad.matches(c.ClassAd())) for n in (1, 2)],
    "symmetric": lambda c, ad: [
        ad.symmetricMatch(c.ClassAd(f"[Cpus = 2; Requirements = {r}]")) for r in "0bu"
    ],
    "target": lambda c, ad: c.ExprTree("b + Cpus").eval(scope=ad, target=c.ClassAd({"Cpus": 2})),
    "bare tree": lambda c, ad: (c.ExprTree(), c.ExprTree(c.ExprTree("1+a")), c.ExprTree("a").eval()),
    "simplify": lambda c, ad: c.ExprTree("b + r").simplify(ad),
    "flatten": lambda c, ad: [
        ad.flatten(c.ExprTree(t)) for t in ("b + 1", "b * 2 - z", "b > 2 && z", "f ? b : r")
    ],
    "internal": lambda c, ad: ad.internalRefs(c.ExprTree("x + z")),
    "external": lambda c, ad: ad.externalRefs(c.ExprTree("Requirements + z + MY.k")),
    "quote": lambda c, ad: (c.quote('é\\"\n'), c.unquote(r'"a\nb\"c"')),
    "parse old": lambda c, ad: list(c.parseAds('a = 1\n# Comment\nb = "x\\y"\n\n\nc = 2\n')),
    "parse new": lambda c, ad: c.parseOne("[a = 1; b = 1] [b = 2]", c.ParserType.New),
    "pickle": lambda c, ad: pickle.loads(pickle.dumps(ad)) == ad,
}
MISUSES = {
    "KeyError": [lambda c: c.ClassAd()["a"], lambda c: c.ClassAd().eval("a"), lambda c: c.ClassAd().pop("a")],
    "TypeError": [lambda c: c.ClassAd(5), lambda c: c.ClassAd()[5], lambda c: c.ExprTree("1").eval({})],
    "ValueError": [lambda c: c.unquote("a"), lambda c: c.unquote('"open')],
    "ClassAdException": [
        lambda c: c.ExprTree("1 +"),
        lambda c: c.ClassAd("1"),
    ],
}


def test_the_public_names() -> None:
    promised = "ClassAd ClassAdException ExprTree ParserType Value parseAds parseOne quote unquote"
    assert classad.__all__ == promised.split()
    assert all(hasattr(classad, name) and hasattr(classad2, name) for name in classad.__all__)
    assert set(classad.__all__) <= set(dir(classad))
    assert not hasattr(classad, "Literal")


@pytest.mark.parametrize("use", USES)
def test_uses_agree_with_classad2(use: str) -> None:
    ours, theirs = (repr(USES[use](library, library.ClassAd(SAMPLE))) for library in (classad, classad2))
    assert ours == theirs


@pytest.mark.parametrize("name", MISUSES)
def test_misuses_raise_as_in_classad2(name: str) -> None:
    for misuse in MISUSES[name]:
        for library in (classad, classad2):
            with pytest.raises(Exception) as raised:
                misuse(library)
            assert name in [kind.__name__ for kind in raised.type.__mro__]


def test_values_with_no_classad_form_are_refused() -> None:
    endless: list = []
    endless.append(endless)
    for attributes in ({"a": 2**63}, {"a": "\0"}, {"a": endless}, {"a": ...}, {"": 1}):
        with pytest.raises(ClassAdException):
            ClassAd(attributes)


def test_a_time_keeps_its_instant() -> None:
    instant = datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=-5)))
    assert ClassAd({"t": instant})["t"] == instant


def test_copies_are_exact_and_independent() -> None:
    ad = ClassAd({"r": 0.1 + 0.2, "x": ExprTree("r * 2")})
    for twin in (copy.copy(ad), copy.deepcopy(ad), ClassAd(ad)):
        assert twin["r"] == 0.1 + 0.2
        del twin["x"]
    assert pickle.loads(pickle.dumps(ad["x"])) == ExprTree("r*2")


def test_a_file_is_read_up_to_its_first_mistake() -> None:
    ads = parseAds(io.StringIO("a = 1\n\nb = 2 +\n"))
    assert next(ads) == ClassAd({"a": 1})
    with pytest.raises(ClassAdException, match="expected a value"):
        next(ads)


@settings(SEEDED, max_examples=40)
@given(SEEDS)
def test_flattening_keeps_the_value(seed: int) -> None:
    my, target = ClassAd(MY), ClassAd(TARGET)
    for text in expressions(seed):
        flat = ClassAd({"flat": my.flatten(ExprTree(text))}).lookup("flat")
        before, after = (tree.eval(my, target) for tree in (ExprTree(text), flat))
        if not isinstance(before, (list, ClassAd)):
            assert repr(after) == repr(before), text
