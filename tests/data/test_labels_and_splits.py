import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

from bottomline import InputError
from bottomline.data.cases import Cases
from bottomline.data.examples import synthetic_transactions
from bottomline.data.labels import Labels
from bottomline.data.splitting import hold_out, make_folds

CASES = Cases.gather(np.zeros((40, 1)), np.arange(40) % 4 == 0)


@pytest.mark.parametrize(
    ("y", "given", "positive"),
    [
        ([0, 1], None, 1),
        ([True, False], None, True),
        (["yes", "no"], "yes", "yes"),
        (["Yes", "No"], True, "Yes"),
        (["yes", "no"], False, "no"),
        (["1", "2"], 2, "2"),
        ([1, 2], "2", 2),
    ],
)
def test_the_positive_label_is_found_however_yaml_typed_it(y, given, positive):
    labels = Labels.find(y, given)
    assert labels.positive == positive
    assert labels.decode(labels.encode(y)).tolist() == y


@pytest.mark.parametrize(
    ("y", "positive", "message"),
    [
        (["yes", "no"], "Yes", "the labels are 'no', 'yes'"),
        (["a", "b", "c"], "a", "3 labels"),
        ([1, 1], None, "one class"),
        (pd.Series([1, None, 0], index=[5, 6, 7], name="y"), None, "'y' is empty .* in row 6"),
        ([1, "1"], 1, "mix text and numbers"),
    ],
)
def test_bad_labels_are_explained(y, positive, message):
    with pytest.raises(InputError, match=message):
        Labels.find(y, positive)


def test_the_test_rows_are_stratified_and_apart():
    train, test = hold_out(CASES.outcomes, 0.2, seed=0)
    assert sorted([*train, *test]) == list(range(40))
    assert (len(test), CASES.outcomes[test].sum()) == (8, 2)


def test_a_number_of_folds_is_stratified_and_keeps_groups_whole():
    assert {CASES.outcomes[fold.validation].sum() for fold in make_folds(5, CASES, None, 0)} == {2}
    groups = np.arange(40) // 4
    for train, validation in make_folds(5, CASES, groups, 0):
        assert {*groups[train]}.isdisjoint(groups[validation])


def test_a_splitter_without_a_seed_gets_the_search_s_and_is_not_changed():
    splitter = KFold(4, shuffle=True)
    np.testing.assert_array_equal(*(make_folds(splitter, CASES, None, 3)[0].train for _ in "ab"))
    assert splitter.random_state is None


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (11, "rarest class has 10 rows"),
        (1, "at least 2 folds"),
        ([], "no splits"),
        ([(range(30), range(29, 40))], "none that it trains on"),
        ([([1, 2, 3], [0, 5])], "one class only"),
        ([([0, 1], [99])], "cannot split"),
        ("five", "`cv`"),
    ],
)
def test_bad_folds_are_explained(cv, message):
    with pytest.raises(InputError, match=message):
        make_folds(cv, CASES, None, 0)


def test_synthetic_transactions_are_seeded_and_say_what_they_are():
    table = synthetic_transactions(500)
    assert table.equals(synthetic_transactions(500))
    assert table["transaction"].str.startswith("synthetic").all()
