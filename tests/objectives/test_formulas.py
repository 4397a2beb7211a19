import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import InputError
from bottomline.objectives.formulas import Formula

ROWS = pd.DataFrame(
    {
        "a": [1, 4],
        "b": [2.0, -3.0],
        "Charge  Amount": [10, 20],
        "class": [0, 1],
        "tier": ["x`", "y"],
    }
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3", [3, 3]),
        (" a +\n b * 2", [5, -2]),
        ("-a ** 2 // 3 % 4", [3, 2]),
        ("max(b, 0)", [2, 0]),
        ("max(1,500) + clip(b,0,100)", [502, 500]),
        ("min(a, b, 0.5)", [0.5, -3]),
        ("clip(b, -1, 1) + abs(b) + sqrt(a)", [4, 4]),
        ("floor(exp(log(a) + 0.1)) + ceil(0.2)", [2, 5]),
        ("where(b > 0, log(b) * 0, 7)", [0, 7]),
        ("(a > 0) + (b > 0)", [2, 1]),
        ("-(a >= 4)", [0, -1]),
        ("0 < a < 3", [1, 0]),
        ("`Charge  Amount` / 10 + `class`", [1, 3]),
        ("(tier == 'x`') * 5 + ('y' != `tier`)", [6, 0]),
    ],
)
def test_values(text, expected):
    assert Formula(text).evaluate(ROWS).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getcwd()",
        "open('file')",
        "a.sum()",
        "a.real",
        "a[0]",
        "sum(a)",
        "max(a)",
        "max(a, b, key=a)",
        "max(*a, b)",
        "abs(a, b)",
        "lambda: 1",
        "[x for x in a]",
        "a if b else 0",
        "a is b",
        "a in b",
        "a ^ 2",
        "(c := 1)",
        "'text'",
        "'a' * 3",
        "'b' > 'a'",
        "f'{a}'",
        "1j",
        "1,000",
        "max(1,000, a)",
        "min(a, 0,5 * b)",
        "a # - b",
        "Charge Amount",
        "",
        "(" * 500 + "1" + ")" * 500,
        "1" + "+1" * 5000,
        "9" * 400,
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="The formula"):
        Formula(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 / (a - 4)", "gives inf in row 1"),
        ("log(b) > 0", "gives nan in row 1"),
        ("9 ** 9 ** 9", "gives inf"),
        ("`Charge Amount`", "Did you mean 'Charge  Amount'"),
        ("tier * 2", "'tier' must hold numbers"),
        ("a == '1'", "Remove the quotes"),
        ("tier == 'Y'", "holds 'y' in row 1"),
    ],
)
def test_faults_in_the_rows_are_named(text, message):
    with pytest.raises(InputError, match=message):
        Formula(text).evaluate(ROWS)


def test_a_gap_stops_a_payoff_and_fails_a_condition():
    rows = pd.DataFrame({"a": [1, np.nan], "tier": ["x", None]})
    for text in ("a != 0", "tier != 'y'"):
        assert Formula(text).is_true(rows).tolist() == [True, False]
        with pytest.raises(InputError, match="empty in row 1"):
            Formula(text).evaluate(rows)


expressions = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "<", "=="]), inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
        st.builds("(-abs({}))".format, inner),
    ),
    max_leaves=10,
)


@given(expressions)
def test_a_formula_equals_python_row_by_row(text):
    by_row = [float(eval(text, {}, row)) for row in ROWS[["a", "b"]].to_dict("records")]
    assert Formula(text).evaluate(ROWS) == pytest.approx(by_row)


@given(st.text("ab1.+-*/()`', <=x\\\0\n_", max_size=12))
def test_any_text_gives_numbers_or_a_message(text):
    with contextlib.suppress(InputError):
        assert np.isfinite(Formula(text).evaluate(ROWS)).tolist() == [True, True]


def test_fillna_gives_a_value_for_the_missing_values_of_one_column():
    rows = pd.DataFrame({"value": [10, None, " "], "units": [1, 2, None]})
    assert Formula("-fillna(value, 3 * fillna(units, 5))").evaluate(rows).tolist() == [-10, -6, -15]
    assert Formula("fillna(value, 0) == 0").is_true(rows).tolist() == [False, True, True]
    for text in ("fillna(value, 1) + value", "fillna(units, value)"):
        with pytest.raises(InputError, match=r"'value' is empty in row 1 .* fillna\(value, 100\)"):
            Formula(text).evaluate(rows)
    with pytest.raises(InputError, match="a column or a comparison first"):
        Formula("fillna(2 * value, 0)")


def test_nested_chains_of_comparisons_work_out_each_part_once():
    text = "x"
    for _ in range(60):  # Twice the work at each level would never end.
        text = f"(0 < {text} < 2)"
    assert Formula(text).evaluate(pd.DataFrame({"x": [1, 5]})).tolist() == [1, 0]


def test_accents_match_in_either_unicode_form():
    rows = pd.DataFrame({"town": ["Zu\u0308rich", "Z\u00fcrich", "Zurich"]})
    assert Formula("town == 'Z\u00fcrich'").evaluate(rows).tolist() == [1, 1, 0]


@given(cells=st.lists(st.tuples(*[st.sampled_from([True, False, None])] * 3), min_size=1))
def test_conditions_are_open_only_where_an_empty_cell_could_change_them(cells):
    rows = pd.DataFrame(cells, columns=[*"abc"], dtype="boolean")
    wanted = ((rows["a"] & ~rows["b"]) | rows["c"]).astype(float)
    np.testing.assert_array_equal(Formula("a and not b or c").where_known(rows), wanted)
    assert (
        Formula("fillna(a and not b or c, 7)").evaluate(rows).tolist() == wanted.fillna(7).tolist()
    )


def test_a_list_matches_text_or_numbers():
    rows = pd.DataFrame({"land": ["DE", "US", None], "grade": [1, 2, 3]})
    assert Formula('land in ["DE", "FR"]').is_true(rows).tolist() == [True, False, False]
    assert Formula('land not in ("DE",)').is_true(rows).tolist() == [False, True, False]
    assert Formula("grade in [1, 3]").is_true(rows).tolist() == [True, False, True]


def test_dates_compare_by_the_day_unless_the_text_has_a_time():
    times = pd.to_datetime(["2026-03-09 23:00", "2026-03-10 08:00", None]).tz_localize("Asia/Tokyo")
    rows = pd.DataFrame({"at": times, "flag": [True, False, True], "grade": "A"})
    for text, wanted in {
        "at == '2026-03-10'": [False, True, False],
        "at > '2026-03-09'": [False, True, False],
        "'2026-03-10 07:00' > at": [True, False, False],
        "flag == 'yes'": [True, False, True],
    }.items():
        assert Formula(text).is_true(rows).tolist() == wanted
    for text, message in {"at > '10/03/2026'": "Write a date", "grade > 'D'": "List the"}.items():
        with pytest.raises(InputError, match=message):
            Formula(text).is_true(rows)
