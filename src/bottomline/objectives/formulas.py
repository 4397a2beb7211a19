"""Formulas over columns, such as ``-max(1, 0.02 * `order value`)``.

A formula is parsed with Python's grammar but never run as code: each allowed piece of syntax
becomes a small NumPy function, and any other piece is refused.
"""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any, cast
from unicodedata import normalize

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dates import SECONDS_PER_DAY, epoch_seconds, seconds_of
from bottomline.data.frames import (
    TEXT,
    Flags,
    Floats,
    check_no_missing,
    column,
    is_missing,
    name_rows,
    numbers,
)
from bottomline.data.plain_rows import (
    amounts_in,
    cells_in,
    named_as_text,
    numbers_in,
    series_of,
)
from bottomline.data.spelling import TRUTH
from bottomline.errors import InputError, RowError, hint

ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


def _where(test: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


def _all(*tests: Floats) -> Floats:
    """Give 0 if any test is false, whatever the others are, and else NaN if any is missing."""
    fails = reduce(np.logical_or, [one == 0 for one in tests])
    return np.where(fails, 0.0, np.where(reduce(np.logical_or, map(np.isnan, tests)), np.nan, 1.0))


def _not(test: Floats) -> Floats:
    return _truth(np.equal, test, 0)


def _any(*tests: Floats) -> Floats:
    return _not(_all(*map(_not, tests)))


# Each function with the number of arguments it takes; None is two or more.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int | None]] = {
    "min": (lambda *values: reduce(np.minimum, values), None),
    "max": (lambda *values: reduce(np.maximum, values), None),
    "abs": (np.abs, 1),
    "sqrt": (np.sqrt, 1),
    "log": (np.log, 1),
    "exp": (np.exp, 1),
    "floor": (np.floor, 1),
    "ceil": (np.ceil, 1),
    "clip": (np.clip, 3),
    "where": (_where, 3),
    "fillna": (lambda value, other: np.where(np.isnan(value), other, value), 2),
}

# Quoted text is matched too, so that a backtick or a # inside it is left alone.
QUOTED = re.compile(r""""[^"]*"|'[^']*'|`(?P<name>[^`]+)`|(?P<space>\s+)|(?P<comment>#)""")

PLACEHOLDER = re.compile(r"__backticked_\d+")
COMMA_IN_NUMBER = re.compile(r"\b\d+,\d+")

Operation = Callable[["_Columns"], Any]


class Formula:
    """A number for each row, worked out from that row's columns.

    The names in ``variables`` are not columns, unless they are between backticks. Their values are
    given with the rows, as arrays whose last axis is the rows'.

    Examples
    --------
    >>> rows = pd.DataFrame({"order value": [10, 400], "tier": ["gold", "basic"]})
    >>> Formula("-max(1, 0.02 * `order value`) - 5 * (tier == 'gold')").evaluate(rows)
    array([-6., -8.])
    """

    def __init__(self, text: str, variables: Collection[str] = ()) -> None:
        self.text, self._allowed = text, {*variables}
        self.variables: set[str] = set()
        self.columns: list[str] = []
        self.required_columns: list[str] = []
        self.texts: list[tuple[str, str]] = []  # Each column that is compared with text, and that.
        self._backticked: dict[str, str] = {}
        try:
            self.tree = ast.parse(QUOTED.sub(self._mask, text).strip(), mode="eval").body
            self._operation = self._compile(self.tree)
        except InputError:
            raise
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            raise self._error(
                "cannot be read. Check its brackets and operators, and put a column name with "
                "spaces or symbols between backticks."
            ) from None
        self._constant = None
        if not self.columns and not self.variables:
            with np.errstate(all="ignore"):
                value = self._operation(cast("_Columns", None))
            self._constant = value if np.isfinite(value) else None

    def evaluate(self, frame: pd.DataFrame, **variables: Floats) -> Floats:
        """Return a finite number for every row. An empty cell is an error."""
        if self._constant is not None and not variables:
            return np.zeros(len(frame)) + self._constant
        values = self.bind(frame)(**variables) + np.zeros(len(frame))
        for one in variables.values():  # It need not read them all.
            values = values if np.ndim(one) <= values.ndim else values + np.zeros(one.shape)
        if np.count_nonzero(is_finite := np.isfinite(values)) < values.size:
            bad = np.asarray(~np.atleast_2d(is_finite).all(axis=0))
            error = self._error(
                f"gives {values[~is_finite][0]} in {name_rows(frame.index, bad)}. Guard the "
                "division, power or logarithm, for example with max() or where()."
            )
            raise RowError(str(error), frame.index[bad], "a payoff is not a finite number")
        return values

    def bind(self, frame: pd.DataFrame) -> Callable[..., Any]:
        """Prepare to work the formula out for many values of its variables, without any check."""
        columns = _Columns(frame, self.text, allow_missing=False, is_numeric=bool(self._allowed))

        def run(**variables: Floats) -> Any:
            columns.variables = variables
            with np.errstate(all="ignore"):
                return self._operation(columns)

        return run

    def part(self, node: ast.expr) -> "Formula":
        """Return a formula that is made of nodes of this one's ``tree``."""
        text = PLACEHOLDER.sub(lambda found: f"`{self._backticked[found[0]]}`", ast.unparse(node))
        return Formula(text, self._allowed)

    def substituting(self, texts: Mapping[str, str]) -> "Formula":
        """Return the formula with some of its variables replaced by these formulas' texts."""

        def replaced(found: re.Match[str]) -> str:
            return texts.get(found[0], found[0])

        return Formula(
            re.sub(r""""[^"]*"|'[^']*'|`[^`]+`|\w+""", replaced, self.text), self._allowed
        )

    def is_met(self, frame: pd.DataFrame) -> Flags:
        """Mark the rows that meet a filter. One on an absent column cannot apply, so all do."""
        applies = {*map(str, frame)}.issuperset(self.columns)
        return self.is_true(frame) if applies else np.ones(len(frame), dtype=bool)

    def is_true(self, frame: pd.DataFrame) -> Flags:
        """Mark the rows where the formula is true. It is not true of an empty cell."""
        values = self.where_known(frame)
        return np.asarray((values != 0) & ~np.isnan(values))

    def where_known(self, frame: pd.DataFrame) -> Floats:
        """Return a number for every row, which is NaN where it depends on an empty cell."""
        with np.errstate(all="ignore"):
            columns = _Columns(frame, self.text, allow_missing=True)
            return np.asarray(np.zeros(len(frame)) + self._operation(columns))

    def _error(self, problem: str) -> InputError:
        shown = self.text if len(self.text) <= 120 else self.text[:120] + "..."
        return InputError(f"The formula {shown!r} {problem}")

    def _mask(self, match: re.Match[str]) -> str:
        if match["comment"]:
            raise SyntaxError
        if match["name"]:
            placeholder = f"__backticked_{len(self._backticked)}"
            self._backticked[placeholder] = match["name"]
            return f" {placeholder} "
        return " " if match["space"] else match[0]

    def _name(self, node: ast.Name) -> str:
        name = self._backticked.get(node.id, node.id)
        self.columns.append(name)
        self.required_columns.append(name)
        return name

    def _compile(self, node: ast.AST) -> Operation:
        match node:
            case ast.Constant(int() | float() as number):
                constant = np.float64(number)
                return lambda _: constant
            case ast.Name(variable) if variable in self._allowed:
                self.variables.add(variable)
                return lambda columns: columns.variables[variable]
            case ast.Name():
                name = self._name(node)
                return _once(lambda columns: columns.number(name))
            case ast.UnaryOp(operator, operand) if type(operator) in ARITHMETIC:
                return self._apply(ARITHMETIC[type(operator)], [operand])
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
                return self._apply(ARITHMETIC[type(operator)], [left, right])
            case ast.Compare(left, signs, others) if all(type(one) in COMPARISONS for one in signs):
                return self._chain(signs, [left, *others])
            case ast.Compare(left, [ast.In()], [ast.List(values) | ast.Tuple(values)]) if values:
                return self._apply(_any, [ast.Compare(left, [ast.Eq()], [one]) for one in values])
            case ast.Compare(left, [ast.NotIn()], others):
                return self._apply(_not, [ast.Compare(left, [ast.In()], others)])
            case ast.BoolOp(operator, operands):
                return self._apply(_all if isinstance(operator, ast.And) else _any, operands)
            case ast.UnaryOp(ast.Not(), operand):
                return self._apply(_not, [operand])
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments)
        raise self._error(
            "may hold only numbers, columns, + - * / // % **, comparisons, `in [...]`, `and`, "
            f"`or`, `not` and the functions {', '.join(FUNCTIONS)}."
        )

    def _apply(self, function: Callable[..., Any], operands: list[ast.expr]) -> Operation:
        operations = [self._compile(operand) for operand in operands]
        return lambda columns: function(*[operation(columns) for operation in operations])

    def _call(self, name: str, arguments: list[ast.expr]) -> Operation:
        if name not in FUNCTIONS:
            raise self._error(f"calls {name!r}, which is not a function. {hint(name, FUNCTIONS)}")
        function, count = FUNCTIONS[name]
        if len(arguments) != count if count else len(arguments) < 2:
            raise self._error(
                f"gives {name}() {len(arguments)} argument(s), but it takes {count or '2 or more'}."
            )
        if count is None and len(arguments) > 2 and (split := COMMA_IN_NUMBER.search(self.text)):
            raise self._error(
                f"holds {split[0]}, which may be one number or two. Write a number as 1000.5, and "
                "put a space after a comma between arguments."
            )
        if name != "fillna":
            return self._apply(function, arguments)
        required, known = [*self.required_columns], len(self.columns)
        first = self._compile(arguments[0])
        if not isinstance(arguments[0], ast.Name | ast.Compare | ast.BoolOp) or any(
            getattr(one, "id", None) in self._allowed for one in ast.walk(arguments[0])
        ):
            raise self._error(
                "must give fillna() a column or a comparison first, as in fillna(amount, 100)."
            )
        self.required_columns = required
        other = self._compile(arguments[1])
        cells = _once(lambda columns: first(_Columns(columns.frame, self.text, allow_missing=True)))
        if len(self.columns) == known:  # It reads no column, and so needs no rows.
            cells = first
        return lambda columns: function(cells(columns), other(columns))

    def _chain(self, operators: list[ast.cmpop], operands: list[ast.expr]) -> Operation:
        """Compile ``a < b < c``, in which each operand is worked out once."""
        if len(operators) == 1 and (test := self._text_test(operators[0], *operands)):
            return test
        compares = [COMPARISONS[type(operator)] for operator in operators]

        def is_true(*values: Any) -> Floats:
            tests = zip(compares, pairwise(values), strict=True)
            return reduce(np.multiply, [_truth(compare, *pair) for compare, pair in tests])

        return self._apply(is_true, operands)

    def _text_test(self, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> Operation | None:
        """Compile the comparison of a column with text, which may be a date."""
        match (left, right):
            case (ast.Name() as node, ast.Constant(str() as text)):
                compare = COMPARISONS[type(operator)]
            case (ast.Constant(str() as text), ast.Name() as node):
                compare = _swapped(COMPARISONS[type(operator)])
            case _:
                return None
        name, has_order = self._name(node), not isinstance(operator, ast.Eq | ast.NotEq)
        self.texts.append((name, text))
        return _once(
            lambda columns: _truth(compare, *columns.beside(name, text, has_order=has_order))
        )


def _swapped(compare: Callable[..., Any]) -> Callable[..., Any]:
    return lambda left, right: compare(right, left)


@lru_cache(1024)
def missing_advice(name: str) -> str:
    """Say what to do about empty cells in a column that a payoff reads."""
    spelled = name if name.isidentifier() else f"`{name}`"
    return (
        f"Fill it in, give the payoffs a value to use, as in fillna({spelled}, 100), or leave "
        f"those rows out, as `data.filter: {spelled} > 0` does in training."
    )


def _once(read: Operation) -> Operation:
    """Read a column only the first time that a formula is worked out on the same rows."""

    def remembered(columns: "_Columns") -> Any:
        if read not in columns.read:
            columns.read[read] = read(columns)
        return columns.read[read]

    return remembered


def _truth(compare: Callable[..., Any], left: Any, right: Any) -> Floats:
    """Compare as 1 or 0, so that results add up, and give NaN where either side is missing."""
    return np.where(np.isnan(left) | np.isnan(right), np.nan, compare(left, right))


class _Columns:
    """A frame's columns as a formula sees them."""

    def __init__(
        self, frame: pd.DataFrame, formula: str, *, allow_missing: bool, is_numeric: bool = False
    ) -> None:
        self.frame, self._formula = named_as_text(frame), formula
        self._allow_missing, self._is_numeric = allow_missing, is_numeric
        self.variables: dict[str, Floats] = {}
        self.read: dict[Operation, Any] = {}
        self._spellings: dict[str, tuple[Any, pd.Series]] = {}

    @property
    def _user(self) -> str:
        return f"The formula {self._formula!r}"

    def named(self, name: str) -> pd.Series:
        try:
            return column(self.frame, name, self._user)
        except InputError as error:
            advice = " A formula calls the target `outcome`." * self._is_numeric
            raise InputError(f"{error}{advice}") from None

    def number(self, name: str) -> Floats:
        if name not in self.frame:
            self.named(name)
        if self._allow_missing:
            return numbers_in(self.frame, name, "")
        return amounts_in(self.frame, name, "", missing_advice(name))

    def beside(self, name: str, text: str, *, has_order: bool) -> tuple[Floats, Any]:
        """Return numbers for a column's cells and for some text, which compare as those do."""
        if cells := cells_in(self.frame, name, ("text",)):
            given = self._formula, name, text, has_order, self._allow_missing
            return np.array([_one_beside(one, *given) for one in cells]), 1.0
        values = self.named(name)
        if not self._allow_missing:
            check_no_missing(values)
        if (kind := kind_of(values)) == "date":
            return self._as_times(values, text)
        if has_order and not is_missing(values).all():
            raise InputError(
                f"{self._user} puts {name!r} before or after {text!r}, but only numbers and dates "
                "have an order. List the values, as in grade in ['E', 'F']."
            )
        if kind == "boolean" and text.lower() in TRUTH:
            return numbers(values), float(TRUTH[text.lower()])
        return self._equals(name, values, text), 1.0

    def _as_times(self, values: pd.Series, text: str) -> tuple[Floats, float]:
        """Go by the day on the column's own clock, unless the text has a time of day."""
        try:
            moment = datetime.fromisoformat(text).replace(tzinfo=None)
        except ValueError:
            raise InputError(
                f"{self._user} compares the dates in {values.name!r} with {text!r}. Write a date "
                "as '2026-03-10'."
            ) from None
        unit = 1 if ":" in text else SECONDS_PER_DAY
        seconds = seconds_of(values), epoch_seconds(np.array([moment], "datetime64[us]"))[0]
        return seconds[0] // unit, seconds[1] // unit

    def _equals(self, name: str, values: pd.Series, text: str) -> Floats:
        if name not in self._spellings:
            codes, distinct = values.array.factorize()
            spelled = pd.Series(distinct).astype(TEXT).str.strip().str.normalize("NFKC")
            self._spellings[name] = np.where(is_missing(values), -1, codes), spelled
        (codes, spelled), text = self._spellings[name], normalize("NFKC", text)
        if pd.api.types.is_numeric_dtype(values) and (codes >= 0).any():
            raise InputError(
                f"{self._user} compares the numbers in {name!r} with the text {text!r}. "
                "Remove the quotes."
            )
        same = (spelled == text).to_numpy()
        if (nearly := (spelled.str.lower() == text.lower()).to_numpy() & ~same).any():
            raise InputError(
                f"{self._user} looks for {text!r}, but column {name!r} holds "
                f"{spelled[nearly].iloc[0]!r} in "
                f"{name_rows(values.index, np.append(nearly, False)[codes])}. Spell them one way."
            )
        return np.append(same, np.nan)[codes]


@lru_cache(16_384)
def _one_beside(
    cell: str | None, formula: str, name: str, text: str, has_order: bool, allow_missing: bool
) -> float:
    """Compare one cell with text. pandas is slow to do so, and the same values keep coming."""
    columns = _Columns(
        series_of([cell], "text", name).to_frame(), formula, allow_missing=allow_missing
    )
    return float(columns.beside(name, text, has_order=has_order)[0][0])
