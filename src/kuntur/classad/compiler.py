"""Turns an expression into a tree of closures, so that evaluating it decides nothing about its shape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from kuntur.classad.operators import BINARY, UNARY, mismatch
from kuntur.classad.syntax import (
    Call,
    Chain,
    Conditional,
    Expr,
    Group,
    ListExpr,
    Literal,
    Name,
    Record,
    Select,
    Subscript,
    Unary,
)
from kuntur.classad.values import ERROR, UNDEFINED, AdValue, ListValue, Val, truth

if TYPE_CHECKING:
    from kuntur.classad.frames import Frame

Code: TypeAlias = Callable[["Frame"], Val]

# Matching is mostly reading plain values, so the common ones skip the frame and its accounts.
_FREE_LENGTH = 256


def compile_expr(expr: Expr) -> Code:
    return _COMPILERS[type(expr)](expr)


def _constant(value: Val) -> Code:
    return lambda frame: value


def _name(expr: Name) -> Code:
    key = expr.key
    if expr.outermost:
        return lambda frame: frame.outermost().select(key)
    return _own_attribute(key, qualified=False)


def _own_attribute(key: str, *, qualified: bool) -> Code:
    def attribute(frame: Frame) -> Val:
        found = frame.scope.lookup(key)
        if type(found) is int or (type(found) is str and len(found) < _FREE_LENGTH) or type(found) is bool:
            return found
        return frame.inherit(key, qualified=qualified) if found is None else frame.read(key, found)

    return attribute


def _target_attribute(key: str, in_general: Code) -> Code:
    def attribute(frame: Frame) -> Val:
        if frame.target is None:
            return in_general(frame)
        found = frame.target.lookup(key)
        if type(found) is int or (type(found) is str and len(found) < _FREE_LENGTH) or type(found) is bool:
            return found
        opposite = frame.opposite()
        assert opposite is not None
        return opposite.inherit(key, qualified=True) if found is None else opposite.read(key, found)

    return attribute


def _select(expr: Select) -> Code:
    key = expr.key
    if expr.side == "my":
        return _own_attribute(key, qualified=True)
    base = compile_expr(expr.base)

    def select(frame: Frame) -> Val:
        return _select_from(base(frame), key)

    return _target_attribute(key, select) if expr.side == "target" else select


def _select_from(base: Val, key: str) -> Val:
    if isinstance(base, AdValue):
        return base.frame.select(key)
    if isinstance(base, ListValue):
        return base.frame.list_of([_select_from(member, key) for member in base.members()])
    return mismatch(base, base)


def _subscript(expr: Subscript) -> Code:
    base, index = map(compile_expr, expr.children)

    def subscript(frame: Frame) -> Val:
        container, position = base(frame), index(frame)
        if isinstance(container, ListValue) and type(position) is int:
            members = container.expr.children
            return container.frame.evaluate(members[position]) if 0 <= position < len(members) else ERROR
        if isinstance(container, AdValue) and isinstance(position, str):
            return container.frame.subscript(position)
        return mismatch(container, position)

    return subscript


def _unary(expr: Unary) -> Code:
    apply, operand = UNARY[expr.operator], compile_expr(expr.children[0])
    return lambda frame: apply(operand(frame))


def _chain(expr: Chain) -> Code:
    operands = [compile_expr(child) for child in expr.children]
    operator = expr.operators[0]
    if operator in ("&&", "||"):
        return _logical(operands, decisive=operator == "||")
    if operator == "?:":
        return _first_defined(operands)
    if len(operands) > 2:
        return _fold(operands, expr.operators)
    apply, (left, right) = BINARY[operator], operands
    if not isinstance(expr.children[1], Literal):
        return lambda frame: apply(left(frame), right(frame))
    constant = expr.children[1].value
    if operator == "==" and isinstance(constant, (int, str)):
        return _equals_constant(left, constant)
    return lambda frame: apply(left(frame), constant)


def _equals_constant(operand: Code, constant: int | str) -> Code:
    """The commonest test of all, as in `Arch == "X86_64"` or a long choice of ids, without a further call."""
    kind, equal = type(constant), BINARY["=="]

    def equals(frame: Frame) -> Val:
        value = operand(frame)
        if type(value) is kind and (value == constant or kind is int):
            return value == constant
        return equal(value, constant)

    return equals


def _fold(operands: Sequence[Code], operators: Sequence[str]) -> Code:
    first = operands[0]
    rest = [(BINARY[operator], operand) for operator, operand in zip(operators, operands[1:], strict=True)]

    def fold(frame: Frame) -> Val:
        value = first(frame)
        for apply, operand in rest:
            value = apply(value, operand(frame))
        return value

    return fold


def _logical(operands: Sequence[Code], *, decisive: bool) -> Code:
    """Stop at an error or at the `decisive` truth value, which overrules an earlier undefined."""
    neutral = not decisive

    def logical(frame: Frame) -> Val:
        result: Val = neutral
        for operand in operands:
            value = operand(frame)
            if value is neutral:
                continue
            if value is not decisive:
                value = truth(value)
            if value is decisive or value is ERROR:
                return value
            if value is UNDEFINED:
                result = UNDEFINED
        return result

    return logical


def _first_defined(operands: Sequence[Code]) -> Code:
    def first_defined(frame: Frame) -> Val:
        for operand in operands:
            value = operand(frame)
            if value is not UNDEFINED:
                return value
        return UNDEFINED

    return first_defined


def _conditional(expr: Conditional | Call) -> Code:
    *parts, otherwise = [compile_expr(child) for child in expr.children]
    branches = list(zip(parts[::2], parts[1::2], strict=True))

    def conditional(frame: Frame) -> Val:
        for condition, outcome in branches:
            holds = truth(condition(frame))
            if holds is not False:
                return outcome(frame) if holds is True else holds
        return otherwise(frame)

    return conditional


def _call(expr: Call) -> Code:
    if expr.key == "ifthenelse" and len(expr.children) == 3:
        return _conditional(expr)
    # Most commands call no function, so they need not import any.
    from kuntur.classad.functions.table import BUILTINS

    builtin = BUILTINS.get(expr.key)
    return _constant(ERROR) if builtin is None else builtin.compile(expr.children)


_COMPILERS: Mapping[type[Expr], Callable[[Any], Code]] = {
    Literal: lambda expr: _constant(expr.value),
    Name: _name,
    Select: _select,
    Subscript: _subscript,
    Group: lambda expr: compile_expr(expr.children[0]),
    Unary: _unary,
    Chain: _chain,
    Conditional: _conditional,
    Call: _call,
    ListExpr: lambda expr: lambda frame: ListValue(expr, frame),
    Record: lambda expr: lambda frame: AdValue(frame.nested(expr)),
}
