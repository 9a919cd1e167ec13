"""The public interface. It follows `classad2`, so that a script needs only a new import."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from typing import Any, TypeVar

from kuntur.classad import forms, json_form
from kuntur.classad.engine import EMPTY, Scope, evaluate, evaluate_attribute
from kuntur.classad.errors import ClassAdException as ClassAdException
from kuntur.classad.errors import ExpressionError, LimitExceeded
from kuntur.classad.flatten import flatten
from kuntur.classad.frames import Evaluation, Frame
from kuntur.classad.limits import NESTING_MAX
from kuntur.classad.parser import parse
from kuntur.classad.resolution import Trace
from kuntur.classad.spelling import NEW, PRETTY
from kuntur.classad.syntax import Expr, ListExpr, Literal, Record, as_expr, attribute_order
from kuntur.classad.times import AbsTime, RelTime
from kuntur.classad.values import (
    ERROR,
    INTEGER_MAX,
    INTEGER_MIN,
    UNDEFINED,
    Special,
    Val,
    from_bytes,
    is_true,
    lower,
    to_bytes,
)

_Result = TypeVar("_Result")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Value(IntEnum):
    """The two values that have no Python counterpart. Both are true in an `if`, so compare with `is`."""

    Error = 1
    Undefined = 2


class ParserType(IntEnum):
    """The form in which `parseAds` and `parseOne` expect ads."""

    Auto = -1
    Old = 0
    JSON = 2
    New = 3


class ExprTree:
    """An expression, which does not remember the ad that it came from."""

    __slots__ = ("_expr",)

    def __init__(self, expr: str | ExprTree | None = None) -> None:
        """Parse the new syntax, or raise ClassAdException. None gives `undefined`."""
        self._expr: Expr = (
            expr._expr if isinstance(expr, ExprTree) else parse("undefined" if expr is None else str(expr))
        )

    @classmethod
    def _of(cls, expr: Expr) -> ExprTree:
        tree = cls.__new__(cls)
        tree._expr = expr
        return tree

    def eval(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Any:
        """The value as a Python object, with `scope` as MY and `target` as TARGET."""
        return _to_python(as_expr(self._evaluate(scope, target)))

    def simplify(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> ExprTree:
        """The value as an expression."""
        return ExprTree._of(as_expr(self._evaluate(scope, target)))

    def _evaluate(self, scope: ClassAd | None, target: ClassAd | None) -> Val:
        my = EMPTY if scope is None else _scope_of(scope)
        return evaluate(self._expr, my, None if target is None else _scope_of(target))

    def __eq__(self, other: object) -> bool:
        return self._expr == other._expr if isinstance(other, ExprTree) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._expr)

    def __str__(self) -> str:
        return self._expr.render(PRETTY)

    def __repr__(self) -> str:
        return self._expr.render(NEW)

    def __reduce__(self) -> tuple[type[ExprTree], tuple[str]]:
        return ExprTree, (self._expr.text,)


class _Attributes(dict[str, tuple[str, Expr]]):
    """Each name and expression of an ad, by lower-case name. It is the ad's Scope."""

    def lookup(self, key: str) -> Expr | None:
        return self[key][1] if key in self else None

    def bindings(self) -> list[tuple[str, Expr]]:
        return [self[key] for key in sorted(self, key=attribute_order)]

    def bind(self, name: str, expr: Expr) -> None:
        key = lower(name)
        self[key] = (self[key][0] if key in self else name, expr)


class ClassAd(MutableMapping[str, Any]):
    """Attributes by name, without regard to case.

    Reading one gives a copy of a literal, a list or a nested ad as a Python object, and anything else as
    an ExprTree. Python's own values may be assigned: None stands for undefined, a dict for a nested ad.
    """

    __slots__ = ("_attributes",)

    def __init__(self, input: str | Mapping[str, Any] | None = None) -> None:
        """Parse `[name = value; ...]`, or convert a mapping."""
        self._attributes = _Attributes()
        if isinstance(input, str):
            record = parse(input)
            if not isinstance(record, Record):
                raise ExpressionError("expected [name = value; ...]", 0, input)
            self._bind_all(record.bindings())
        elif isinstance(input, Mapping):
            self.update(input)
        elif input is not None:
            raise TypeError(f"a ClassAd is made from a str or a mapping, not {type(input).__name__}")

    def _bind_all(self, bindings: Iterable[tuple[str, Expr]]) -> ClassAd:
        for name, expr in bindings:
            self._attributes.bind(name, expr)
        return self

    def _key(self, name: str) -> str:
        """The key of an attribute that the ad has."""
        key = lower(_checked_name(name))
        if key not in self._attributes:
            raise KeyError(name)
        return key

    def __getitem__(self, name: str) -> Any:
        return _to_python(self.lookup(name)._expr)

    def __setitem__(self, name: str, value: Any) -> None:
        self._attributes.bind(*_binding(name, value, NESTING_MAX - 1))

    def __delitem__(self, name: str) -> None:
        del self._attributes[self._key(name)]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._attributes.bindings())

    def __len__(self) -> int:
        return len(self._attributes)

    def lookup(self, attr: str) -> ExprTree:
        """The attribute as an expression, even if it is a literal."""
        return ExprTree._of(self._attributes[self._key(attr)][1])

    def eval(self, attr: str) -> Any:
        """The attribute's value in this ad."""
        return self.lookup(attr).eval(self)

    def matches(self, ad: ClassAd) -> bool:
        """Whether this ad meets the Requirements of `ad`."""
        return is_true(evaluate_attribute("requirements", _scope_of(ad), self._attributes))

    def symmetricMatch(self, ad: ClassAd) -> bool:
        """Whether each ad meets the Requirements of the other."""
        return self.matches(ad) and ad.matches(self)

    def flatten(self, expr: ExprTree) -> Any:
        """`expr` with the parts that this ad settles worked out: a plain value if nothing else is left."""
        return _to_python(self._analyse(flatten, expr))

    def internalRefs(self, expr: ExprTree) -> list[str]:
        """The attributes of this ad that `expr` needs, directly or through others."""
        return self._analyse(Trace, expr).found

    def externalRefs(self, expr: ExprTree) -> list[str]:
        """The attributes that `expr` needs and this ad lacks."""
        return self._analyse(Trace, expr).missing

    def _analyse(self, analysis: Callable[[Frame, Expr], _Result], tree: ExprTree) -> _Result:
        if not isinstance(tree, ExprTree):
            raise TypeError(f"expected an ExprTree, not {type(tree).__name__}")
        try:
            return analysis(Frame(Evaluation(), self._attributes, None), tree._expr)
        except (LimitExceeded, RecursionError):
            raise ClassAdException("the expression is too large to analyse") from None

    def printOld(self) -> str:
        """`Name = value` lines in the old syntax."""
        return "".join(f"{name} = {expr.old_text}\n" for name, expr in self._attributes.bindings())

    def printJson(self) -> str:
        """A JSON object."""
        return json_form.write_object(self._attributes.bindings(), margin="\n")

    formatOld = printOld
    formatJson = printJson

    def _record(self) -> Record:
        return Record(self._attributes.values())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ClassAd):
            return NotImplemented
        return len(self) == len(other) and all(
            expr == other._attributes.lookup(key) for key, (_, expr) in self._attributes.items()
        )

    def __str__(self) -> str:
        return self._record().render(PRETTY)

    def __repr__(self) -> str:
        return self._record().render(NEW)

    def __reduce__(self) -> tuple[type[ClassAd], tuple[str]]:
        return ClassAd, (self._record().text,)


_READERS: Mapping[ParserType, forms.Reader] = {
    ParserType.Auto: forms.read_any,
    ParserType.Old: forms.read_long,
    ParserType.JSON: json_form.read_objects,
    ParserType.New: forms.read_new,
}


def parseAds(input: str | Iterable[str], parser: ParserType = ParserType.Auto) -> Iterator[ClassAd]:
    """Each ad in a string or an open text file. Raises ClassAdException on reaching a malformed one."""
    text = input if isinstance(input, str) else "".join(input)
    return (ClassAd()._bind_all(bindings) for bindings in _READERS[parser](text))


def parseOne(input: str | Iterable[str], parser: ParserType = ParserType.Auto) -> ClassAd:
    """All the ads in a string or an open text file, merged so that later attributes win."""
    return ClassAd()._bind_all(pair for ad in parseAds(input, parser) for pair in ad._attributes.values())


def quote(input: str) -> str:
    """The literal that stands for a string in an expression."""
    return NEW.string(input)


def unquote(input: str) -> str:
    """The string that a literal stands for. Raises ValueError for any other text."""
    try:
        expr = parse(input)
    except ExpressionError as error:
        raise ValueError(f"not a string literal: {error}") from None
    if not (isinstance(expr, Literal) and isinstance(expr.value, str)):
        raise ValueError(f"not a string literal: {input!r}")
    return expr.value


def _scope_of(ad: ClassAd) -> Scope:
    if not isinstance(ad, ClassAd):
        raise TypeError(f"expected a ClassAd, not {type(ad).__name__}")
    return ad._attributes


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"an attribute's name is a str, not {type(name).__name__}")
    return name


def _to_python(expr: Expr) -> Any:
    match expr:
        case ListExpr():
            return [_to_python(member) for member in expr.children]
        case Record():
            return ClassAd()._bind_all(expr.bindings())
        case Literal(value=Special() as special):
            return Value.Undefined if special is UNDEFINED else Value.Error
        case Literal(value=AbsTime(seconds=seconds)):
            return _EPOCH + timedelta(seconds=seconds)
        case Literal(value=RelTime(seconds=length)):
            return length
        case Literal(value=value):
            return value
    return ExprTree._of(expr)


def _binding(name: object, value: object, levels_left: int) -> tuple[str, Expr]:
    name = _checked_name(name)
    if not name or "\0" in name:
        raise ClassAdException(f"{name!r} cannot be an attribute's name")
    return name, _from_python(value, levels_left)


def _from_python(value: object, levels_left: int) -> Expr:
    if levels_left < (value._expr.height if isinstance(value, ExprTree) else 1):
        raise ClassAdException(f"the value is nested more than {NESTING_MAX} levels deep")
    match value:
        case ExprTree():
            return value._expr
        case None | Value():
            return Literal(ERROR if value is Value.Error else UNDEFINED)
        case bool():
            return Literal(value)
        case int() if INTEGER_MIN <= value <= INTEGER_MAX:
            return Literal(int(value))
        case float():
            return Literal(float(value))
        case bytes():
            return _from_python(from_bytes(value), levels_left)
        case str() if "\0" not in value:
            return Literal(from_bytes(to_bytes(value)))
        case datetime():
            return Literal(AbsTime((value.astimezone(UTC) - _EPOCH) // timedelta(seconds=1), 0))
        case Mapping():
            return Record([_binding(name, member, levels_left - 1) for name, member in value.items()])
        case list() | tuple():
            return ListExpr([_from_python(member, levels_left - 1) for member in value])
    raise ClassAdException(f"this {type(value).__name__} has no ClassAd form")
