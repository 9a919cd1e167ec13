"""Where attributes come from."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Protocol, TypeAlias

from kuntur.classad.errors import ExpressionError
from kuntur.classad.parser import parse
from kuntur.classad.syntax import Expr, Literal
from kuntur.classad.values import ERROR, lower

Binding: TypeAlias = Expr | bool | int | float | str

_SHORT_TEXT = 1000


class Scope(Protocol):
    """An ad, as far as evaluation needs one.

    A scope that also has `bindings()`, giving each name with its Expr, can be sized and printed whole.
    """

    def lookup(self, key: str) -> Binding | None:
        """The attribute whose lower-case name is `key`, or None. A plain value stands for a literal."""


class TextScope:
    """A scope over names in any case and new-syntax texts, each parsed when it is first read.

    The mapping must not change while the scope is in use. A text that does not parse is ERROR.
    """

    __slots__ = ("_ad", "_names", "_parsed")

    def __init__(self, ad: Mapping[str, str]) -> None:
        self._ad = ad
        self._names: Mapping[str, str] | None = None
        self._parsed: dict[str, Binding] = {}

    def lookup(self, key: str) -> Binding | None:
        found = self._parsed.get(key)
        if found is not None:
            return found
        if self._names is None:
            self._names = _by_key(tuple(self._ad))
        name = self._names.get(key)
        if name is None:
            return None
        found = self._parsed[key] = binding_of(self._ad[name])
        return found

    def bindings(self) -> Iterable[tuple[str, Expr]]:
        return ((name, parse_or_error(text)) for name, text in self._ad.items())


@lru_cache(maxsize=32)
def _by_key(names: tuple[str, ...]) -> Mapping[str, str]:
    """Ads that come one after another mostly have the same names, and share this."""
    return dict(zip(map(str.lower if "".join(names).isascii() else lower, names), names, strict=True))


def binding(expr: Expr) -> Binding:
    """A literal's plain value, which evaluation takes as it is; any other expression unchanged."""
    return expr.value if isinstance(expr, Literal) and isinstance(expr.value, (int, float, str)) else expr


def binding_of(text: str) -> Binding:
    """ERROR if it does not parse."""
    return _short_binding(text) if len(text) < _SHORT_TEXT else parse_or_error(text)


@lru_cache(maxsize=4096)
def _short_binding(text: str) -> Binding:
    """Most of a job's texts are those of the job before it."""
    return binding(parse_or_error(text))


def parse_or_error(text: str) -> Expr:
    try:
        return parse(text)
    except ExpressionError:
        return Literal(ERROR)


EMPTY: Scope = TextScope({})
