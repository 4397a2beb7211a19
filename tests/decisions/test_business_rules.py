import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bottomline import (
    BayesSearchCV,
    CostBenefitMatrix,
    FraudCost,
    InputError,
    PayoffTable,
    Rule,
    fit_policy,
    load_policy,
)

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain|The policy loses money")

LOANS = PayoffTable({"approve": {0: 10, 1: -60}, "refer": {0: 7, 1: -20}, "decline": {0: 0, 1: 0}})
ACTIONS = [*LOANS.table]
MINOR = Rule("under age", when="age < 18", action="decline", code="R10")
ABROAD = Rule("abroad", when='country not in ["DE", "FR"]', forbid="approve")


def applicants(seed, size=1_500):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"risk": rng.beta(1, 5, size), "age": rng.integers(15, 60, size)})
    X["country"] = rng.choice(["DE", "FR", "US"], size)
    X["consent"] = rng.choice(["yes", "no"], size)
    return X, pd.Series(1 * (rng.random(size) < X["risk"]))


@pytest.fixture(scope="module")
def free():
    return fit_policy("risk", *applicants(0), scoring=LOANS)


@pytest.fixture(scope="module")
def ruled(free):
    return free.reprice(rules=[MINOR, ABROAD])


@settings(max_examples=30)
@given(
    effects=st.lists(st.tuples(st.booleans(), st.sampled_from(ACTIONS)), min_size=1, max_size=5),
    seed=st.integers(0, 99),
)
def test_each_rule_narrows_what_the_earlier_ones_have_left(effects, seed, policy_for):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(2, size=(12, 5)), columns=[*"abcde"]).assign(p=rng.random(12))
    rules = [
        Rule(name, when=name, **{"action" if forces else "forbid": action})
        for name, (forces, action) in zip("abcde", effects, strict=False)
    ]
    policy = policy_for(LOANS, X.assign(a=0, b=0, c=0, d=0, e=0), [0, 1] * 6, rules=rules)
    for row in X.to_dict("records"):
        value = {a: (1 - row["p"]) * one[0] + row["p"] * one[1] for a, one in LOANS.table.items()}
        left, by, best = {*ACTIONS}, None, max(ACTIONS, key=value.get)
        for rule in (one for one in rules if row[one.name]):
            if rule.action in left:
                left, by = {rule.action}, rule.name
                break
            left -= {*(rule.forbid or ())}
            by = by or (rule.name if best in (rule.forbid or ()) else None)
        if not left:
            with pytest.raises(InputError, match="forbid every action"):
                policy.decide(pd.DataFrame([row]))
            continue
        line = policy.decide(pd.DataFrame([row])).iloc[0]
        assert line["decision"] == max(left, key=value.get)
        assert (line["decided_by"] == by) if by else pd.isna(line["decided_by"])


def test_every_way_of_deciding_keeps_the_rules_also_after_saving(ruled, tmp_path):
    X, _ = applicants(1, 300)
    ruled.save(tmp_path)
    lines = (loaded := load_policy(tmp_path)).decide(X)
    assert lines.equals(ruled.decide(X))
    assert loaded.predict(X).tolist() == lines["decision"].tolist()
    one_by_one = pd.DataFrame(map(loaded.decide_one, X.to_dict("records")))
    pd.testing.assert_frame_equal(one_by_one, lines, check_dtype=False, check_exact=True)
    for options in (
        {},
        {"explore": 1},
        {"budget": {"refer": 5}},
        {"budget": {"approve": 9}, "explore": 0.5},
    ):
        own = loaded.decide(X, **options)
        assert (own["decided_by"] == "under age").equals(X["age"] < 18)
        assert {*own["decision"][X["age"] < 18]} == {"decline"}
        assert "approve" not in {*own["decision"][X["country"] == "US"]}


def test_a_rule_is_the_first_reason_and_the_only_one_where_it_leaves_no_choice(ruled):
    X = pd.DataFrame({"risk": [0.9, 0.01], "age": [16, 30], "country": "US"})
    lines = ruled.decide(X, reasons=2).fillna("")
    assert lines["reason_1"].tolist() == ["under age", "abroad"]
    assert lines["reason_code_1"].tolist() == ["R10", ""]
    assert lines["reason_2"].tolist() == ["", "risk is 0.01"]
    words = {"decline": {"under age": "Applicants must be 18"}}
    line = ruled.decide(X, reasons=1, reason_codes=words).iloc[0]
    assert [line["reason_1"], line["reason_code_1"]] == ["Applicants must be 18", "R10"]


def test_repricing_keeps_changes_or_lifts_the_rules(free, ruled, tmp_path):
    X, _ = applicants(1, 300)
    assert ruled.reprice(LOANS).decide(X).equals(ruled.decide(X))
    assert ruled.reprice(rules=[]).decide(X).equals(free.decide(X))
    free.save(tmp_path)
    without_rows = load_policy(tmp_path).reprice(rules=[MINOR.to_dict(), ABROAD])
    assert without_rows.decide(X).equals(ruled.decide(X))
    with pytest.raises(InputError, match="'x' needs the column 'agee'"):
        without_rows.reprice(rules=[Rule("x", "agee < 18", action="decline")])


@pytest.mark.parametrize(
    ("scoring", "decision"),
    [
        (CostBenefitMatrix(false_positive=-1, false_negative=-9), "auto"),
        (CostBenefitMatrix(false_positive=-1, false_negative=-9), "threshold"),
        ("f1", "auto"),
    ],
)
def test_forced_rows_use_up_a_limit(scoring, decision):
    X, y = applicants(0)
    rules = [Rule("young", "age < 20", action=1), Rule("old", "age > 50", forbid=1)]
    options = {"scoring": scoring, "decision": decision, "rules": rules}
    flags = fit_policy("risk", X, y, limits={"max_share": 0.2}, **options).predict(X)
    assert flags[X["age"] < 20].all()
    assert not flags[X["age"] > 50].any()
    assert 0.18 < flags.mean() <= 0.2
    with pytest.raises(InputError, match=r"cannot be met within the rules.*max_share 0\.094"):
        fit_policy("risk", X, y, limits={"max_share": 0.05}, **options)


def test_an_objective_s_own_decision_function_keeps_the_rules():
    X, y = applicants(0)
    rules = [Rule("old", "age > 50", forbid=1)]
    options = {"scoring": FraudCost(amount_col="age"), "decision": "objective", "rules": rules}
    flags = fit_policy("risk", X, y, **options).predict(X)
    assert flags.any()
    assert not flags[X["age"] > 50].any()


def test_a_search_scores_its_trials_within_the_rules_and_names_its_journal_by_them(tmp_path):
    X, y = applicants(0, 400)
    quick = {"models": ["lightgbm"], "n_iter": 1, "cv": 2, "verbose": False, "journal": tmp_path}
    assert BayesSearchCV(scoring=LOANS, **quick).fit(X, y).best_score_ > 0
    closed = BayesSearchCV(scoring=LOANS, rules=[Rule("closed", action="decline")], **quick)
    assert closed.fit(X, y).best_score_ == 0


def test_a_missing_column_or_an_empty_cell_is_never_taken_for_false(free, ruled):
    X, _ = applicants(1, 50)
    with pytest.raises(InputError, match="needs the column 'age'"):
        ruled.decide(X.rename(columns={"age": "years"}))
    with pytest.raises(
        InputError, match=r"'under age' reads an empty 'age'.*fillna\(age < 18, 1\)"
    ):
        ruled.decide_one({"risk": 0.1, "age": None, "country": "DE"})
    careful = free.reprice(rules=[Rule("no", 'fillna(consent == "no", 1)', action="decline")])
    rows = pd.DataFrame({"risk": 0.01, "consent": ["yes", "no", None, " NO "]})
    assert careful.predict(rows).tolist() == ["approve", "decline", "decline", "decline"]
    with pytest.raises(InputError, match="'country', 50 of 50 values are new"):
        ruled.decide(X.assign(country=X["country"] + "U"))


def test_an_empty_cell_is_not_taken_for_a_category_called_none():
    X, y = applicants(0)
    X["consent"] = X["consent"].map({"yes": "all", "no": "None"})
    rule = Rule("no", 'fillna(consent == "all", 1)', action="decline")
    policy = fit_policy("risk", X, y, scoring=LOANS, rules=[rule])
    rows = pd.DataFrame({"risk": 0.01, "consent": ["None", "all", None]})
    assert policy.predict(rows).tolist() == ["approve", "decline", "decline"]


def test_a_rule_that_looks_for_text_which_no_row_has_is_refused_unless_confirmed(free):
    rules, (X, y) = [Rule("x", 'country == "USA"', action="decline")], applicants(0)
    with pytest.raises(InputError, match=r"'country' is never 'USA'\. Did you mean 'US'"):
        free.reprice(rules=rules)
    with pytest.raises(InputError, match=r"\{'country': \['change'\]\}"):
        fit_policy("risk", X, y, scoring=LOANS, rules=rules)
    confirmed = fit_policy("risk", X, y, scoring=LOANS, confirmed={"country": ["change"]})
    lines = confirmed.reprice(rules=rules).decide(X.assign(country="USA"))
    assert (lines["decided_by"] == "x").all()


def test_a_rule_reads_a_protected_column_only_if_that_is_confirmed():
    X, y = applicants(0)
    options = {"scoring": LOANS, "rules": [MINOR], "protected": {"age": [25]}}
    with pytest.raises(InputError, match=r"`protected`.*\{'age': \['rule'\]\}"):
        fit_policy("risk", X, y, **options)
    policy = fit_policy("risk", X, y, confirmed={"age": ["rule"]}, **options)
    assert (policy.reprice(LOANS).decide(X)["decided_by"] == "under age").equals(X["age"] < 18)
    with pytest.raises(InputError, match="The budget reads 'age', which is `protected`"):
        policy.decide(X, budget={"refer": 1}, per="age")
    with pytest.raises(InputError, match="not known when a row is decided"):
        fit_policy("risk", X, y, scoring=LOANS, rules=[MINOR], known_after=["age"])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([{"name": "x", "when": "age < 18"}], "must do one thing"),
        ([{"name": "x", "action": "refer", "forbid": "approve"}], "must do one thing"),
        ([{"name": "x", "action": "declin"}], "no action. Did you mean 'decline'"),
        ([{"name": "x", "forbid": ACTIONS}], "forbids every action"),
        ([{"name": "x", "high": 5}], "bounds a quantity"),
        ([{"name": "x", "if": "age < 18", "action": "refer"}], "has the key 'if'"),
        ([{"name": "x", "when": "age = 18", "action": "refer"}], "cannot be read"),
        ([{"name": "x", "action": "refer", "code": 10}], "Put it in quotes"),
        ([{"name": "x", "when": None, "action": "refer"}], "has an empty `when`"),
        (["age < 18"], "Give a list of rules"),
        ([MINOR, MINOR], "Two rules are called"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(free, rules, message):
    with pytest.raises(InputError, match=message):
        free.reprice(rules=rules)
