import numpy as np
import pandas as pd
import pytest

from bottomline import BayesSearchCV, FraudCost, InputError, evaluate, fit_policy, load_policy
from bottomline.policy.policy import decided_ledger, reader_of

QUICK = {"n_iter": 1, "cv": 3, "models": ["lightgbm"], "random_state": 0, "verbose": False}
DECLARED = {"duration": "months", "horizon": 24}


@pytest.fixture(scope="module")
def search(book, loan_payoffs):
    return BayesSearchCV(scoring=loan_payoffs, **DECLARED, **QUICK).fit(*book(8000, 0, 26)[:2])


def test_open_loans_count_for_as_long_as_they_were_observed(search, book, tmp_path):
    X, y, _, truth = book(8000, 1, 26)
    assert y.isna().mean() > 0.6
    assert y.mean() > 1.7 * truth.mean()
    search.policy_.save(tmp_path)
    predicted = load_policy(tmp_path).predict_proba(X.drop(columns="months"))[:, 1]
    for rows in (truth < 0.1, (truth >= 0.1) & (truth < 0.4), truth >= 0.4):
        assert predicted[rows].mean() == pytest.approx(truth[rows].mean(), rel=0.15, abs=0.015)
    assert evaluate(load_policy(tmp_path), X, y).ledger.equals(evaluate(search, X, y).ledger)


def test_the_interval_holds_the_gain_that_the_book_will_make(search, book, true_payoff):
    policy, held, errors = search.policy_, [], []
    for seed in range(1, 21):
        X, y, _, truth = book(2000, seed, 14)
        ledger, actions = decided_ledger(policy, reader_of(policy).dataset(X, y))
        gain = ledger.compare(actions, ledger.always(policy.problem.actions.index("decline")))
        real = true_payoff(X, truth, policy.predict(X))
        held.append(gain.low <= real <= gain.high)
        errors.append(gain.total / real - 1)
    assert np.mean(held) >= 0.9
    assert abs(np.mean(errors)) < 0.1


def test_the_payoff_s_interval_allows_for_defaults_that_come_later(book, loan_payoffs):
    def loans(seed, oldest, lateness):
        X, _, real, truth = book(60_000, seed)
        rng = np.random.default_rng(seed)
        ends = np.where(real, np.ceil(24 * rng.random(len(X)) ** (1 / lateness)), 24)
        ages = rng.integers(6, oldest, len(X))
        return X.assign(months=np.minimum(ends, ages), score=truth), real.where(ends <= ages), real

    policy = fit_policy("score", *loans(0, 40, 1)[:2], scoring=loan_payoffs, **DECLARED)
    X, y, real = loans(1, 14, 1.2)
    report = evaluate(policy, X, y)
    final = len(X) * loan_payoffs.score(real, report.ledger["decision"], X)
    low, high = report.figures["unseen"]["payoff_interval"]
    assert 0.7 * final < low < final < report.figures["payoff"] < high
    assert "The whole payoff has a 95% interval" in str(report)
    # No good loan has closed yet, which does not make that the rarest outcome.
    assert [one["rows"] for one in report.figures["checks"]["outcomes"]] == [
        y.isna().sum(),
        y.sum(),
    ]


def test_an_estimate_is_held_against_what_any_outcomes_could_give(search, book):
    X, y, _, _ = book(300, 3, 5)
    X["chance"] = np.where(np.arange(300) < 100, 0.02, 1)
    hidden = (X.index > 1) & (X.index < 100)
    X.loc[0, ["amount", "months", "arrears"]] = 500_000, 2, 1
    X, y = X.assign(months=X["months"].mask(hidden)), y.mask(hidden).mask(X.index == 0, 1)
    report = evaluate(search, X, y, propensity="chance", baseline={"approve": "amount > 0"})
    by_outcome = [
        search.scoring.score(0 * X.index + k, report.ledger["decision"], X) for k in (1, 0)
    ]
    low, high = report.figures["unseen"]["payoff_interval"]
    assert 300 * by_outcome[0] - 1e-6 <= low <= high <= 300 * by_outcome[1] + 1e-6
    declined = X[report.ledger["decision"] == "decline"]
    lost = -len(declined) * search.scoring.score(
        [1] * len(declined), ["approve"] * len(declined), declined
    )
    assert report.figures["unseen"]["possible_gain"][1] == pytest.approx(lost)
    assert report.figures["today"]["gain"] > lost
    assert "Do not quote the estimated difference" in str(report)


def test_open_loans_that_are_taken_for_declined_ones_are_pointed_out(book, loan_payoffs):
    X, y, _, truth = book(6000, 0, 60)
    policy = fit_policy(
        "score", X.assign(score=truth).drop(columns="months"), y, scoring=loan_payoffs
    )
    X, y, _, truth = book(3000, 1, 5)
    report = evaluate(policy, X.assign(score=truth), y)
    assert "If such rows are only still open" in str(report)


def test_the_outcome_is_the_one_at_the_horizon(book):
    X, y, real, truth = book(6000, 0, 60)
    X["score"] = truth
    policy = fit_policy("score", X, y, duration="months", horizon=10)
    # Half of the defaults come by month 10.
    assert policy.predict_proba(X)[:, 1].mean() == pytest.approx(real.mean() / 2, rel=0.1)


def test_rows_that_end_only_by_the_event_need_no_other_label(book):
    X, _, real, truth = book(6000, 0)
    rng = np.random.default_rng(0)
    ends, ages = np.where(real, rng.integers(1, 24, 6000), 99), rng.integers(1, 24, 6000)
    X, y = X.assign(months=np.minimum(ends, ages), score=truth), real.where(ends <= ages)
    policy = fit_policy("score", X, y, scoring=FraudCost(fraud_payout_percentage=0.05), **DECLARED)
    assert policy.predict_proba(X)[:, 1].mean() == pytest.approx(truth.mean(), rel=0.1)
    assert evaluate(policy, X, y).figures["unseen"]["rows"]["open"] == y.isna().sum()


def test_declined_and_open_rows_together(book, loan_payoffs, true_payoff):
    def rows(seed):
        X, y, _, truth = book(8000, seed)
        X["chance"] = np.where(X["arrears"] == 1, 0.4, 1.0)
        is_seen = np.random.default_rng(seed).random(8000) < X["chance"]
        return X.assign(months=X["months"].where(is_seen)), y.where(is_seen), truth

    search = BayesSearchCV(scoring=loan_payoffs, propensity="chance", **DECLARED, **QUICK)
    search.fit(*rows(10)[:2])
    X, y, truth = rows(12)
    report = evaluate(search, X, y)
    assert report.figures["unseen"]["rows"]["hidden"] == X["months"].isna().sum()
    assert report.figures["payoff"] == pytest.approx(
        true_payoff(X, truth, search.predict(X)), rel=0.1
    )
    repriced = search.policy_.reprice(out_of_fold=search.out_of_fold_)
    assert repriced.metadata.validation.gain == pytest.approx(
        search.policy_.metadata.validation.gain
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"horizon": None}, "go together"),
        ({"horizon": "24 months"}, "Give a number above 0"),
        ({"horizon": 2}, "No row is labelled 1 within the `horizon`"),
        ({"duration": "issued"}, "holds times"),
        ({"duration": "partly"}, "age at its outcome"),
        ({"duration": None, "horizon": None}, "`duration` and `horizon`"),
        ({"scoring": "r2"}, "use `censored`"),
    ],
)
def test_a_mistake_names_its_setting(book, change, words):
    X, y, _, _ = book(600, 0)
    X = X.assign(issued=pd.Timestamp("2020-01-01"), partly=X["months"].where(y.isna()))
    with pytest.raises(InputError, match=words):
        BayesSearchCV(**QUICK | DECLARED | change).fit(X, y)


def dated(applicants, rows, export):
    """Return five years of loans, whose defaults read 0 for their first 60 to 365 days."""
    X, y, truth = applicants(rows, 0)
    rng = np.random.default_rng(9)
    ages = np.sort(rng.integers(0, 5 * 365, rows))[::-1]
    X["issued"] = pd.Timestamp(export).normalize() - pd.to_timedelta(ages, "D")
    return X, y * (rng.uniform(60, 365, rows) <= ages), truth, ages


@pytest.mark.parametrize(("export", "as_of"), [("2020-06-30", "2020-06-30"), ("today", None)])
def test_no_step_reads_an_outcome_that_is_younger_than_the_gap(applicants, export, as_of):
    X, y, truth, ages = dated(applicants, 6000, export)
    search = BayesSearchCV(time="issued", gap="365D", as_of=as_of, **QUICK).fit(X, y)
    predicted = search.predict_proba(X)[:, 1]
    assert predicted.mean() == pytest.approx(truth.mean(), rel=0.1)
    for other in (y.where(ages >= 365), y.where(ages >= 365, 1)):
        assert np.array_equal(search.fit(X, other).predict_proba(X)[:, 1], predicted)
    report = evaluate(search, X[ages < 700], y[ages < 700])
    assert report.summary["data"]["too_young"] == (ages < 365).sum()
    assert len(report.ledger) == ((ages >= 365) & (ages < 700)).sum()


def test_an_old_export_with_young_rows_asks_for_its_day(applicants):
    X, y, _, ages = dated(applicants, 3000, "2020-06-30")
    search = BayesSearchCV(time="issued", gap="365D", **QUICK)
    with pytest.raises(InputError, match="Set `as_of`"):
        search.fit(X, y)
    with pytest.raises(InputError, match="Set `gap` to how long one takes"):
        BayesSearchCV(**QUICK).fit(X, y)
    with pytest.raises(InputError, match="Give a date"):
        search.set_params(as_of="30/06/2020").fit(X, y)
    with pytest.raises(InputError, match="Every row is younger"):
        search.set_params(as_of="2015-12-31").fit(X, y)
    assert len(search.set_params(as_of=None).fit(X[ages >= 365], y[ages >= 365]).out_of_fold_)


def test_young_rows_still_count_as_history(applicants):
    X, y, _, _ = dated(applicants, 1500, "2020-06-30")
    X["branch"] = np.arange(len(X)) % 7
    search = BayesSearchCV(time="issued", gap="365D", as_of="2020-06-30", **QUICK)
    search.set_params(entities=["branch"]).fit(X, y)
    new = X[-20:].assign(issued=pd.Timestamp("2020-07-01"))
    given = search.policy_.predict_proba(new, history=(X, y))
    assert np.array_equal(search.predict_proba(new), given)


def test_open_loans_that_are_labelled_as_good_are_refused(applicants):
    X, y, _, ages = dated(applicants, 1500, "2020-06-30")
    search = BayesSearchCV(time="issued", duration="days", horizon=365, **QUICK)
    with pytest.raises(InputError, match="No row is open"):
        search.fit(X.assign(days=ages.clip(max=365)), y)
