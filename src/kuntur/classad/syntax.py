"""Parsed expressions.

A run of operators of one precedence, and a ladder of `? :`, is one wide node and not a deep tree, so
the passes over a tree may recurse: its height grows only with real nesting, which the parser bounds.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from kuntur.classad.limits import CHARACTERS_PER_STEP
from kuntur.classad.spelling import CANONICAL, OLD, Style
from kuntur.classad.values import ERROR, AdValue, ListValue, Scalar, Val, lower

if TYPE_CHECKING:
    from kuntur.classad.compiler import Code
    from kuntur.classad.references import References


class Expr:
    """An immutable expression. Two are equal when their canonical texts are."""

    __slots__ = ("_text", "cached_code", "cached_references", "children", "height", "weight")

    def __init__(self, children: Sequence[Expr] = ()) -> None:
        self.children = children
        height = weight = 0
        for child in children:
            if child.height > height:
                height = child.height
            weight += child.weight
        self.height: int = height + 1
        # The steps charged for one evaluation, not counting the attributes and functions that it calls on.
        self.weight: int = weight + 1
        self._text: str | None = None
        self.cached_code: Code | None = None
        self.cached_references: References | None = None

    @property
    def text(self) -> str:
        """One line of new syntax, free of control characters, that parses back to this expression."""
        if self._text is None:
            self._text = self.render(CANONICAL)
        return self._text

    @property
    def old_text(self) -> str:
        """As `condor_q -long` prints it."""
        return self.render(OLD)

    def render(self, style: Style) -> str:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"<Expr {self.text}>"


class Literal(Expr):
    __slots__ = ("value",)

    def __init__(self, value: Scalar, text: str | None = None) -> None:
        """Pass the canonical `text` if it is at hand."""
        Expr.__init__(self)
        self.value = value
        self._text = text
        if isinstance(value, str):
            self.weight += len(value) // CHARACTERS_PER_STEP

    def render(self, style: Style) -> str:
        return style.scalar(self.value)


class Name(Expr):
    """`name`, or `.name`, which is looked up in the outermost ad."""

    __slots__ = ("key", "name", "outermost")

    def __init__(self, name: str, *, outermost: bool = False) -> None:
        super().__init__()
        self.name = name
        self.key = lower(name)
        self.outermost = outermost
        self.weight += len(name) // CHARACTERS_PER_STEP

    def render(self, style: Style) -> str:
        name = f"'{self.name}'" if self.key == "parent" else style.name(self.name)
        return "." + name if self.outermost else name


class Select(Expr):
    """`base.name`"""

    __slots__ = ("base", "key", "name")

    def __init__(self, base: Expr, name: str) -> None:
        super().__init__((base,))
        self.base = base
        self.name = name
        self.key = lower(name)
        self.weight += len(name) // CHARACTERS_PER_STEP

    @property
    def side(self) -> str | None:
        """The side of the match, "my" or "target", if the base is just that word."""
        if isinstance(self.base, Name) and not self.base.outermost and self.base.key in ("my", "target"):
            return self.base.key
        return None

    def render(self, style: Style) -> str:
        # Straight after an integer, the dot would be read as a decimal point.
        gap = " " if isinstance(self.base, Literal) and type(self.base.value) is int else ""
        return f"{self.base.render(style)}{gap}.{style.name(self.name)}"


class Subscript(Expr):
    """`base[index]`"""

    __slots__ = ()

    def render(self, style: Style) -> str:
        base, index = self.children
        return f"{base.render(style)}[{index.render(style)}]"


class Group(Expr):
    """Parentheses, kept so that an expression prints as it was written."""

    __slots__ = ()

    def render(self, style: Style) -> str:
        return f"({self.children[0].render(style)})"


class Unary(Expr):
    __slots__ = ("operator",)

    def __init__(self, operator: str, operand: Expr) -> None:
        super().__init__((operand,))
        self.operator = operator

    def render(self, style: Style) -> str:
        operand = self.children[0].render(style)
        # Straight before a digit, the minus would be read as part of the number.
        gap = " " if self.operator == "-" and operand[0].isdigit() else ""
        return f" {self.operator}{gap}{operand}"


class Chain(Expr):
    """Operands with binary operators of one precedence between them, applied from the left."""

    __slots__ = ("operators",)

    def __init__(self, operands: Sequence[Expr], operators: Sequence[str]) -> None:
        super().__init__(operands)
        self.operators = operators

    def render(self, style: Style) -> str:
        parts = [self.children[0].render(style)]
        for operator, operand in zip(self.operators, self.children[1:], strict=True):
            parts += style.operator(operator), operand.render(style)
        return " ".join(parts)


class Conditional(Expr):
    """`a ? b : c ? d : e`, whose children are conditions and outcomes in turn, then the last resort."""

    __slots__ = ()

    def render(self, style: Style) -> str:
        parts = [child.render(style) for child in self.children]
        branches = zip(parts[:-1:2], parts[1::2], strict=True)
        return "".join(f"{condition} ? {outcome} : " for condition, outcome in branches) + parts[-1]


class Call(Expr):
    __slots__ = ("key", "name")

    def __init__(self, name: str, arguments: Sequence[Expr]) -> None:
        super().__init__(arguments)
        self.name = name
        self.key = lower(name)
        self.weight += len(name) // CHARACTERS_PER_STEP

    def render(self, style: Style) -> str:
        return f"{style.name(self.name)}({','.join([child.render(style) for child in self.children])})"


class ListExpr(Expr):
    __slots__ = ()

    def render(self, style: Style) -> str:
        return style.list([child.render(style) for child in self.children])


class Record(Expr):
    """`[name = value; ...]`. It is also the scope in which its attributes are evaluated."""

    __slots__ = ("_by_key", "names")

    def __init__(self, bindings: Iterable[tuple[str, Expr]]) -> None:
        """A name that is bound twice keeps its first spelling and its last value."""
        names: dict[str, str] = {}
        self._by_key: dict[str, Expr] = {}
        for name, value in bindings:
            key = lower(name)
            names.setdefault(key, name)
            self._by_key[key] = value
        keys = sorted(names, key=attribute_order)
        super().__init__([self._by_key[key] for key in keys])
        self.names = [names[key] for key in keys]
        self.weight += sum(map(len, keys)) // CHARACTERS_PER_STEP

    def lookup(self, key: str) -> Expr | None:
        return self._by_key.get(key)

    def bindings(self) -> Iterator[tuple[str, Expr]]:
        return zip(self.names, self.children, strict=True)

    def render(self, style: Style) -> str:
        return style.record(
            [f"{style.name(name)} = {value.render(style)}" for name, value in self.bindings()]
        )


def attribute_order(key: str) -> tuple[int, str]:
    """HTCondor keeps an ad's attributes shortest first."""
    return len(key), key


def as_expr(value: Val) -> Expr:
    """The expression that spells `value`."""
    if isinstance(value, ListValue):
        return value.expr
    if isinstance(value, AdValue):
        return value.frame.record() or Literal(ERROR)
    return Literal(value)


def ungrouped(expr: Expr) -> Expr:
    while isinstance(expr, Group):
        expr = expr.children[0]
    return expr
