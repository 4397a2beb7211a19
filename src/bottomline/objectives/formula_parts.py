"""The parts of a formula: the terms that add up to it, and the places where it jumps or bends."""

import ast
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from bottomline.objectives.formulas import Formula


class Breakpoint(NamedTuple):
    """A formula that is zero at a jump or a bend or, if it ``repeats``, any whole number."""

    formula: Formula
    repeats: bool


@lru_cache(256)
def terms_of(formula: Formula) -> list[Formula]:
    """Return the terms that add up to a formula, each with its sign.

    Examples
    --------
    >>> [one.text for one in terms_of(Formula("2 * `list price` - (fee + 1)"))]
    ['2 * `list price`', '-fee', '-1']
    """

    def terms(node: ast.expr, *, negated: bool) -> Iterator[ast.expr]:
        match node:
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                yield from terms(left, negated=negated)
                yield from terms(right, negated=negated != isinstance(sign, ast.Sub))
            case ast.UnaryOp(ast.USub(), operand):
                yield from terms(operand, negated=not negated)
            case _:
                yield _negated(node) if negated else node

    found = [formula.part(node).text for node in terms(formula.tree, negated=False)]
    # Identical terms are one assumption.
    texts = (" + ".join([text] * found.count(text)) for text in dict.fromkeys(found))
    return [Formula(text, formula.variables) for text in texts]


def sizes_of(formula: Formula) -> dict[str, float]:
    """Return each term without its sign, with the number that it starts with, or else with 1.

    Examples
    --------
    >>> sizes_of(Formula("-3 - 0.25 * amount + fee"))
    {'3': 3, '0.25 * amount': 0.25, 'fee': 1}
    """
    found = {}

    def record(term: ast.expr) -> ast.expr:
        found[formula.part(_unsigned(term)).text] = _size(term)
        return term

    _with_each_term(formula.tree, record)
    return found


def resized(formula: Formula, term: str, size: float) -> Formula:
    """Return the formula with another number at the start of one of its ``sizes_of``.

    Examples
    --------
    >>> resized(resized(Formula("-3 - max(1, fee)"), "3", 5), "max(1, fee)", 1.5).text
    '-5 - 1.5 * max(1, fee)'
    """

    def change(one: ast.expr) -> ast.expr:
        return _with_size(one, size) if formula.part(_unsigned(one)).text == term else one

    return formula.part(_with_each_term(formula.tree, change))


@lru_cache(256)
def breakpoints_of(formula: Formula, variable: str) -> list[Breakpoint]:
    """Return the breakpoints that depend on this variable, and on no other."""
    parts = (
        Breakpoint(formula.part(part), repeats)
        for node in ast.walk(formula.tree)
        for part, repeats in _switches(node)
    )
    distinct = {(one.formula.text, one.repeats): one for one in parts}
    return [one for one in distinct.values() if one.formula.variables == {variable}]


def is_proportional(formula: Formula, variable: str) -> bool:
    """Say whether a formula is a variable times something that has no variable in it.

    Examples
    --------
    >>> [is_proportional(Formula(text, "q"), "q") for text in ("q * cost / 2", "5 + q", "q * q")]
    [True, False, False]
    """
    match formula.tree:
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            factors = [formula.part(left), formula.part(right)]
            if isinstance(operator, ast.Mult) and factors[1].variables:
                factors.reverse()
            return is_proportional(factors[0], variable) and not factors[1].variables
        case ast.Name():
            return formula.variables == {variable}
    return False


@lru_cache(256)
def is_linear(formula: Formula) -> bool:
    """Say whether a formula's form shows that it is linear in its one variable.

    Examples
    --------
    >>> [is_linear(Formula(text, "y")) for text in ("(y - 1) * price / 2", "y - 5 * (y > 0)")]
    [True, False]
    """
    if not formula.variables:
        return True
    match formula.tree:
        case ast.BinOp(left, operator, right):
            first, second = formula.part(left), formula.part(right)
            keeps = {ast.Add: True, ast.Sub: True, ast.Div: not second.variables}
            keeps[ast.Mult] = not (first.variables and second.variables)
            return keeps.get(type(operator), False) and is_linear(first) and is_linear(second)
        case ast.UnaryOp(ast.USub(), operand):
            return is_linear(formula.part(operand))
    return isinstance(formula.tree, ast.Name)


def _switches(node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    compared: list[tuple[ast.expr, ast.expr]] = []
    match node:
        case ast.Compare(left, _, others):
            compared += pairwise([left, *others])
        case ast.Call(ast.Name("min" | "max" | "clip"), [first, *others]):
            compared += [(first, other) for other in others]
        case ast.Call(ast.Name("abs" | "floor" | "ceil" as name), [argument]):
            yield argument, name != "abs"
        case ast.BinOp(left, ast.FloorDiv() | ast.Mod(), right):
            yield ast.BinOp(left, ast.Div(), right), True
    for pair in compared:
        if not any(isinstance(one, ast.Constant) and isinstance(one.value, str) for one in pair):
            yield ast.BinOp(pair[0], ast.Sub(), pair[1]), False


def _with_each_term(node: ast.expr, change: Callable[[ast.expr], ast.expr]) -> ast.expr:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            return ast.BinOp(_with_each_term(left, change), sign, _with_each_term(right, change))
        case ast.UnaryOp(ast.USub(), ast.BinOp(op=ast.Add() | ast.Sub()) as operand):
            return ast.UnaryOp(ast.USub(), _with_each_term(operand, change))
    return change(node)


def _unsigned(term: ast.expr) -> ast.expr:
    match term:
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            return ast.BinOp(_unsigned(left), operator, right)
        case ast.UnaryOp(ast.USub(), operand):
            return _unsigned(operand)
    return term


def _size(term: ast.expr) -> float:
    match term:
        case ast.BinOp(first, ast.Mult() | ast.Div()) | ast.UnaryOp(ast.USub(), first):
            return _size(first)
        case ast.Constant(int() | float() as number):
            return number
    return 1


def _with_size(term: ast.expr, size: float) -> ast.expr:
    match term:
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            return ast.BinOp(_with_size(left, size), operator, right)
        case ast.UnaryOp(ast.USub(), operand):
            return _negated(_with_size(operand, size))
        case ast.Constant(int() | float()):
            return ast.Constant(size)
    return term if size == 1 else ast.BinOp(ast.Constant(size), ast.Mult(), term)


def _negated(node: ast.expr) -> ast.expr:
    """Put a minus on a product's first factor, where it needs no brackets."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        return ast.BinOp(_negated(node.left), node.op, node.right)
    return ast.UnaryOp(ast.USub(), node)
