"""A policy with entities gets the same features in use as in training, or stops."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from bottomline import BayesSearchCV, CostBenefitMatrix, InputError, evaluate, load_policy
from bottomline.data.examples import synthetic_payments
from bottomline.data.frames import PANDAS
from bottomline.policy import history

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

ROLES = {"time": "paid_at", "entities": ["card", "terminal"], "gap": "3D", "id": "payment"}
TABLE = synthetic_payments(8000, days=60)
X, y = TABLE.drop(columns="fraud"), TABLE["fraud"]
PAST, NEW, DAY = (X[:6000], y[:6000]), (X[6000:], y[6000:]), X[6000:6100]


def searched(*rows, **options):
    usual = {"n_iter": 1, "cv": 2, "random_state": 0, "verbose": False, "models": ["lightgbm"]}
    costs = CostBenefitMatrix(false_positive=-10, false_negative="-amount")
    return BayesSearchCV(scoring=costs, **usual | ROLES | options).fit(*rows or PAST)


@pytest.fixture(scope="module")
def search():
    return searched()


@pytest.fixture
def policy(search):
    return search.policy_


def test_the_history_earns_money_that_the_columns_alone_cannot(search):
    flat = searched(entities=None, ignore=["card", "terminal"])
    gain = evaluate(search, *NEW, baseline=flat).figures["today"]
    assert gain["gain"] > 0.1 * abs(evaluate(flat, *NEW).figures["payoff"])
    same = evaluate(flat, *NEW, baseline=search.policy_, history=PAST).figures["today"]
    assert same["gain"] == pytest.approx(-gain["gain"])


def test_a_row_is_decided_alike_alone_in_a_batch_in_the_report_and_after_saving(policy, tmp_path):
    policy.save(tmp_path)
    together = load_policy(tmp_path).decide(DAY[::-1], history=PAST)[::-1]
    reported = evaluate(policy, *NEW, history=PAST).ledger
    assert together["probability"].tolist() == reported["probability"][:100].tolist()
    serving = policy.with_history(*PAST)
    for label, row in DAY[:20].to_dict("index").items():
        assert serving.decide_one(row) == together.loc[label].to_dict()
        assert policy.decide_one(row, history=(X, y)) == together.loc[label].to_dict()
        serving = serving.with_history([row])


def test_rows_scored_later_get_the_features_that_they_had_in_training(search, policy):
    trained = search.out_of_fold_.tail(50)
    before = X["paid_at"] < trained["paid_at"].min()
    known = y[before].where(X["paid_at"] <= trained["paid_at"].max() - pd.Timedelta("3D"))
    prepared = policy.prepare(trained[X.columns], history=(X[before], known))
    expected = policy.predictor.features.in_table_order(
        policy.predictor.features.transform(trained)
    )
    pd.testing.assert_frame_equal(prepared, expected, check_exact=True)


def test_a_history_from_a_file_gives_the_same(policy, tmp_path):
    TABLE[:6000].sample(frac=1, random_state=0).to_csv(tmp_path / "past.csv", index=False)
    text = pd.read_csv(tmp_path / "past.csv", dtype=str).rename(columns=str.upper)
    history = text[["PAID_AT", "CARD", "TERMINAL", "AMOUNT"]], text["FRAUD"]
    assert policy.decide(DAY, history=history).equals(policy.decide(DAY, history=PAST))


def test_overlapping_exports_count_each_row_once(policy):
    rows, outcomes = (pd.concat([one, one[3000:]], ignore_index=True) for one in PAST)
    prepared = policy.prepare(DAY, history=(rows, outcomes.mask(outcomes.index < 6000, None)))
    expected = policy.prepare(DAY, history=(PAST[0], PAST[1].mask(PAST[1].index < 3000)))
    pd.testing.assert_frame_equal(prepared, expected)


def test_a_corrected_row_is_known_by_an_id_that_is_column_0():
    numbered = X[["payment", "paid_at", "card", "amount"]].set_axis(range(4), axis="columns")
    numbered[2] = pd.factorize(numbered[2])[0]
    past, new = (numbered[:6000], PAST[1]), numbered[6000:6100]
    roles = {"id": 0, "time": 1, "entities": [2], "models": ["lightgbm"]}
    policy = BayesSearchCV(n_iter=1, cv=2, verbose=False, **roles).fit(*past).policy_
    corrected = past[0].copy()
    corrected[3] += 1
    prepared = policy.with_history(*past).prepare(new, history=(corrected, past[1]))
    np.testing.assert_array_equal(prepared, policy.prepare(new, history=(corrected, past[1])))


def test_a_history_with_a_zone_is_read_by_its_own_clock(policy):
    def zoned(rows):
        return rows.assign(paid_at=rows["paid_at"].dt.tz_localize("CET"))

    decided = policy.decide(DAY, history=(zoned(PAST[0]), PAST[1]))
    assert decided.equals(policy.decide(DAY, history=PAST))


def test_a_new_or_missing_entity_is_decided(policy):
    rows = DAY[:2].assign(card=["never seen", None])
    assert policy.decide(rows, history=PAST)["probability"].between(0, 1).all()
    counts = policy.prepare(rows, history=PAST)["rows_for_this_card_in_the_last_7_days"]
    np.testing.assert_array_equal(counts, [0, np.nan])


@pytest.mark.parametrize(
    ("history", "words"),
    [
        (None, "has been given none"),
        (PAST[0], "must be a pair"),
        ((X[:4000], y[:4000]), "no row between 2026-01-3"),
        ((X[5800:6000], y[5800:6000]), "look back 33 days"),
        (PAST[::-1], "must be a pair"),
        ((PAST[0][::-1], PAST[1]), "same index in a different order"),
        (tuple(one.drop(range(3000, 4500)) for one in PAST), "no row between 2026-01-2.*2026-02-0"),
        ((PAST[0].assign(card=None), PAST[1]), "'card' is empty in all of the history"),
        ((PAST[0].assign(amount=np.nan), PAST[1]), "'amount' is empty in all of the history"),
        ((PAST[0], PAST[1].replace(0, np.nan)), "only outcome in the history is fraud = 1"),
        ((X[:0], y[:0]), "look back 33 days"),
        ((PAST[0], y), "y has the shape"),
        ((PAST[0], PAST[1].replace(1, 2)), "y is 2 in row"),
        ((PAST[0].drop(columns="card"), PAST[1]), "In `history`.*'card'"),
        ((PAST[0].assign(paid_at=pd.NaT), PAST[1]), "In `history`.*Give every row a time"),
    ],
)
def test_a_history_that_would_give_wrong_features_stops(policy, history, words):
    with pytest.raises(InputError, match=words):
        policy.decide(DAY, history=history)
    with pytest.raises(InputError, match=words):
        evaluate(policy, *NEW, history=history)


def test_overdue_outcomes_are_pointed_out_however_long_the_longest_window_is():
    rng, days = np.random.default_rng(0), pd.bdate_range("2022", "2024-12-31").repeat(3)
    rows = pd.DataFrame({"day": days, "item": np.resize([*"abc"], len(days))})
    sales, past = pd.Series(rng.poisson(9, len(days))), rows["day"] < "2024-12-02"
    options = {"time": "day", "entities": ["item"], "gap": "1D", "id": None, "scoring": "r2"}
    search = BayesSearchCV(n_iter=1, cv=2, models=["lightgbm"], verbose=False, **options)
    search.fit(rows[past], sales[past])
    assert len(search.predict(rows[~past][:3])) == 3  # A Monday, with nothing due from the weekend.
    with pytest.warns(UserWarning, match="no outcome after 2024-11-29"):
        search.predict(rows[~past][:15])
    known = rows["day"] < "2024-12-04"
    history = rows[known], sales[known].where(rows["day"] < "2024-12-03")  # It lacks only a day.
    with pytest.warns(UserWarning, match="no outcome after 2024-12-02"):
        search.predict(rows[~known][:3], history=history)


def test_a_real_pause_can_be_allowed_and_missing_outcomes_are_pointed_out(policy):
    with pytest.warns(UserWarning, match="no outcome after 2026-01-3"):
        policy.decide(DAY, history=(PAST[0], y[:4000].reindex(range(6000))))
    assert len(policy.with_history(X[:4000], y[:4000], max_pause="30D").decide(DAY)) == 100


def test_a_history_that_is_changed_in_place_is_read_again(policy, monkeypatch):
    rows, outcomes, read = PAST[0].copy(), PAST[1].copy(), []
    real = history.events_of
    monkeypatch.setattr(
        history, "events_of", lambda *given: read.append(len(given[1])) or real(*given)
    )

    def prepared():
        return policy.prepare(DAY[:1], history=(rows, outcomes))

    first = prepared()
    assert prepared().equals(first)
    assert read.count(6000) == (1 if PANDAS >= (3, 0) else 2)
    outcomes.iloc[:] = 1
    assert (
        prepared().filter(like="share").max(axis=None)
        == 1
        > first.filter(like="share").max(axis=None)
    )
    rows.loc[:, "card"] = "another"
    assert prepared().filter(like="rows_for_this_card").max(axis=None) == 0


def test_no_entity_is_saved_or_pickled_with_the_policy(policy, tmp_path):
    informed = policy.with_history(*PAST)
    informed.save(tmp_path)
    assert not any(b"card-" in file.read_bytes() for file in tmp_path.iterdir())
    with pytest.raises(InputError, match="given none"):
        pickle.loads(pickle.dumps(informed)).decide(DAY)


def test_without_a_gap_no_outcome_is_read():
    search = searched(gap=None)
    assert not search.policy_.prepare(DAY, history=PAST).filter(like="share").size
    assert "They read no earlier outcome" in evaluate(search, *NEW).html


def test_importance_reasons_and_drift_name_the_features_in_words(search, policy):
    figures = evaluate(search, *NEW).figures
    share = "share of fraud = 1 for this terminal in the last 7 days of known outcomes"
    assert share in [one["column"] for one in figures["effects"]["features"]]
    drift = {one["column"]: one["drifted"] for one in figures["checks"]["drift"]}
    assert not drift["rows for this card in the last 30 days"]
    reasons = policy.decide(NEW[0], history=(X, y), reasons=1).query("decision == 1")["reason_1"]
    assert reasons.str.contains("for this (?:card|terminal) in the last").any()
    importances = dict(zip(search.feature_names_in_, search.feature_importances_, strict=True))
    assert [*importances] == [*X.columns]
    assert importances["terminal"] > importances["channel"]


def test_repricing_keeps_the_history_and_an_own_estimator_gets_it_too(search, policy):
    limits = {"max_share": 0.01}
    capped = policy.with_history(X, y).reprice(limits=limits, out_of_fold=search.out_of_fold_)
    assert capped.predict(NEW[0]).mean() < policy.predict(NEW[0], history=(X, y)).mean()
    linear = searched(estimator=LogisticRegression(solver="liblinear"), models=None)
    assert linear.policy_.prepare(DAY, history=PAST).filter(like="this card").notna().all(axis=None)
    assert linear.best_estimator_.n_features_in_ > 20


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": None, "gap": None}, "`entities` need the order"),
        ({"entities": ["crad"]}, "Did you mean 'card'"),
        ({"entities": ["payment"]}, "No value of 'payment' occurs twice"),
        ({"known_after": ["card"]}, "take it out of `entities`"),
    ],
)
def test_wrong_entities_are_named(options, words):
    with pytest.raises(InputError, match=words):
        searched(**options)


@pytest.mark.parametrize("numbered", [False, True], ids=["text ids", "whole ids"])
def test_rows_that_come_one_by_one_get_a_batchs_lines_without_pandas(numbered, monkeypatch):
    table = X.assign(card=X["card"].str[5:].astype(int), payment=X.index) if numbered else X
    policy = searched(table[:6000], y[:6000]).policy_.with_history(table[:6000], y[:6000])
    new = table[6000:6400]
    lines = policy.decide(new, reasons=2).fillna("").to_dict("records")
    monkeypatch.delattr("bottomline.data.parsing.Parser.parse")
    for row, line in zip(new.to_dict("records"), lines, strict=True):
        assert pd.Series(policy.decide_one(row, reasons=2)).fillna("").to_dict() == line
        policy = policy.with_history([row])
