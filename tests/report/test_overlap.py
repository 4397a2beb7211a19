"""Rows that are nearly equal prove no gain, and rows that are merely alike still do."""

import numpy as np
import pandas as pd
import pytest

from bottomline import BayesSearchCV, CostBenefitMatrix, Newsvendor, evaluate, load_policy

ERRORS = CostBenefitMatrix(false_positive=-1, false_negative=-1)
ORIGINALS = np.random.default_rng(0).permutation(np.arange(300).repeat(4))

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")


def fitted(X, y, scoring=ERRORS):
    search = BayesSearchCV(scoring=scoring, models=["lightgbm"], n_iter=1, cv=2, random_state=0)
    return search.set_params(verbose=False).fit(X, y)


def jittered(rng):
    X = rng.normal(size=(300, 4))[ORIGINALS] + rng.normal(0, 0.004, (1_200, 4))
    return pd.DataFrame(X, columns=[*"abcd"])


def with_a_column_of_their_own(rng):
    return jittered(rng).assign(own=rng.normal(size=1_200), shop=ORIGINALS % 3)


def reworded(rng, space=" ", first_letter=0x61):
    words = ["".join(map(chr, first_letter + rng.integers(26, size=4))) for _ in range(200)]
    notes = rng.choice(words, (300, 12))[ORIGINALS]
    notes[np.arange(1_200), rng.integers(12, size=1_200)] = rng.choice(words, 1_200)
    return pd.DataFrame({"note": [*map(space.join, notes)], "own": rng.normal(size=1_200)})


def reworded_without_spaces(rng):
    return reworded(rng, "", 0x4E00)


@pytest.mark.parametrize(
    ("table", "scoring"),
    [
        (jittered, ERRORS),
        (jittered, Newsvendor(2, 1)),
        (with_a_column_of_their_own, ERRORS),
        (reworded, ERRORS),
        (reworded_without_spaces, ERRORS),
    ],
)
def test_near_copies_stay_in_one_fold_and_count_as_repeats(table, scoring, tmp_path, only_sections):
    only_sections()
    rng = np.random.default_rng(1)
    X, y = table(rng), rng.integers(2 if scoring is ERRORS else 50, size=300)[ORIGINALS]
    search = fitted(X[:900], y[:900], scoring)
    folds = search.out_of_fold_["out_of_fold.fold"]
    assert (folds.groupby(ORIGINALS[folds.index]).nunique() == 1).mean() > 0.95
    search.policy_.save(tmp_path)
    is_copy, new = np.isin(ORIGINALS[900:], ORIGINALS[:900]), table(rng)[:300]
    for model in (search, load_policy(tmp_path)):
        report = evaluate(model, X[900:], y[900:])
        assert report.ledger["repeats_training"][is_copy].mean() > 0.9
        assert not report.figures["gain_is_clear"]
    assert evaluate(load_policy(tmp_path), new, y[:300]).figures["repeats"] < 10


def test_the_search_knows_test_rows_that_were_made_from_its_own():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(400, 3)), columns=[*"abc"]), rng.integers(2, size=400)
    assert evaluate(fitted(X, y), X + rng.normal(0, 0.001, X.shape), y).figures["repeats"] >= 396


def test_names_and_the_order_of_columns_do_not_change_which_rows_are_linked():
    rng = np.random.default_rng(0)
    X = pd.concat([jittered(rng) for _ in range(3)], axis=1, ignore_index=True).add_prefix("x")
    X, y = X + rng.normal(0, 0.05, X.shape), rng.integers(2, size=300)[ORIGINALS]
    other = X.iloc[:, ::-1].set_axis(X.columns, axis=1).astype("Float64")
    one, two = (fitted(table, y).out_of_fold_["out_of_fold.group"] for table in (X, other))
    assert one.equals(two)
    assert one.nunique() < 400


@pytest.mark.parametrize("columns", [1, 2])
def test_a_dense_table_with_a_sharp_outcome_keeps_its_proven_gain(columns):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(3_000, columns))).add_prefix("x")
    y = np.sin(6 * X).sum(axis=1) + np.random.default_rng(1).normal(0, 0.3, 3_000) > 0
    figures = evaluate(fitted(X[:2_000], y[:2_000]), X[2_000:], y[2_000:]).figures
    assert (figures["repeats"], figures["gain_is_clear"]) == (0, True)
