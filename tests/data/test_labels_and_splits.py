from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

from bottomline import InputError
from bottomline.data.dataset import Dataset
from bottomline.data.examples import synthetic_transactions
from bottomline.data.labels import Labels, encode
from bottomline.data.split_keys import SplitKeys
from bottomline.data.splitting import hold_out, make_folds
from bottomline.data.writing import spreadsheet_safe

DATASET = Dataset.from_xy(np.zeros((40, 1)), np.arange(40) % 4 == 0)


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


@given(st.integers(-999, 999), st.sampled_from([".2f", ".2E", "+.3f"]), st.sampled_from(".,"))
def test_a_label_that_is_a_number_is_recognized_in_any_number_format(label, spec, mark):
    written = [format(one, spec).replace(".", mark) for one in (label, 5010, 7000)]
    found = Labels((label, 5010), 5010).recognize(pd.Series([*written, "one"]))
    assert found.tolist() == [0, 1, -1, -1]


def test_a_number_that_could_be_either_of_two_labels_is_neither():
    written = pd.Series(["1,000", "1.000", "1,00", "1000,000"])
    assert Labels((1, 1000), 1000).recognize(written).tolist() == [-1, -1, 0, 1]


def test_an_unknown_action_is_never_taken_for_one_that_is_called_none():
    with pytest.raises(InputError, match="holds 'gift'"):
        encode(pd.Series(["None", "gift"]), ["None", "coupon"], "The arm")


def test_an_action_is_recognized_as_it_is_written_for_a_spreadsheet():
    actions = ["None", "-10%", "+1 month", "=same", "'quoted'"]
    written = spreadsheet_safe(pd.DataFrame({"arm": actions}))["arm"]
    assert written[1] == "'-10%"
    assert encode(written, actions, "The arm").tolist() == [0, 1, 2, 3, 4]


def test_the_test_rows_are_stratified_and_apart():
    train, test = hold_out(DATASET.outcomes, 0.2, 0, SplitKeys())
    assert sorted([*train, *test]) == list(range(40))
    assert (len(test), DATASET.outcomes[test].sum()) == (8, 2)


def test_a_number_of_folds_is_stratified_and_keeps_groups_whole():
    assert {DATASET.outcomes[fold.validation].sum() for fold in make_folds(5, DATASET, 0)} == {2}
    groups = np.arange(40) // 4
    for train, validation in make_folds(
        5, replace(DATASET, split_keys=SplitKeys.of(None, groups, None)), 0
    ):
        assert {*groups[train]}.isdisjoint(groups[validation])


def test_a_splitter_without_a_seed_gets_the_search_s_and_is_not_changed():
    splitter = KFold(4, shuffle=True)
    np.testing.assert_array_equal(*(make_folds(splitter, DATASET, 3)[0].train for _ in "ab"))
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
        make_folds(cv, DATASET, 0)


def test_synthetic_transactions_are_seeded_and_say_what_they_are():
    table = synthetic_transactions(500)
    assert table.equals(synthetic_transactions(500))
    assert table["transaction"].str.startswith("synthetic").all()


@given(
    seed=st.integers(0, 999),
    gap=st.sampled_from([0, 5]),
    timed=st.booleans(),
    groups=st.sampled_from([0, 40, 400]),
)
def test_no_split_looks_ahead_or_parts_a_group(seed, gap, timed, groups):
    rng = np.random.default_rng(seed)
    day, group = rng.integers(100, size=1000), rng.integers(groups or 1, size=1000)
    time = pd.Series(pd.Timestamp("2025-01-01") + pd.to_timedelta(day, unit="D"))
    order = SplitKeys.of(time if timed else None, group if groups else None, gap * timed)
    dataset = Dataset.from_xy(None, rng.random(1000) < 0.4)
    held_out = hold_out(dataset.outcomes, 0.25, seed, order)
    for train, test in [held_out, *make_folds(3, replace(dataset, split_keys=order), seed)]:
        assert len(test) > 0 == len(np.intersect1d(train, test))
        assert not timed or day[train].max() + gap < day[test].min()
        assert not groups or {*group[train]}.isdisjoint(group[test])
    if not (timed and groups):
        assert len(held_out[1]) == pytest.approx(250, abs=25)
        assert len(held_out[0]) + len(held_out[1]) >= 1000 - 20 * gap * timed


@pytest.mark.parametrize(
    ("time", "gap", "message"),
    [
        (None, 3, "Name a column in `time`"),
        ([1, None], 0, "empty in row 1"),
        (["03/04/2025", "05/04/2025"], 0, "holds '03/04/2025'"),
        (["soon", "later"], 0, "holds 'soon'"),
        ([1, 2], "3D", "a number in their unit"),
        (["2025-01-01"], "a while", "a number of days"),
        (["2025-01-01"], -1, "a number of days"),
    ],
)
def test_an_unclear_order_is_explained(time, gap, message):
    with pytest.raises(InputError, match=message):
        SplitKeys.of(None if time is None else pd.Series(time), None, gap)


def test_a_splitter_that_ignores_the_time_is_refused():
    with pytest.raises(InputError, match="not before its validation rows"):
        make_folds(
            KFold(2), replace(DATASET, split_keys=SplitKeys.of(pd.Series(range(40)), None, None)), 0
        )


def test_a_group_is_one_in_any_case():
    assert SplitKeys.of(None, ["U7@x.com", "u7@x.com ", "u8@x.com"], None).groups.tolist() == [
        0,
        0,
        1,
    ]


def test_weights_on_one_class_alone_are_refused(tune, numeric):
    X, y = numeric
    with pytest.raises(InputError, match="Only one class has a sample weight"):
        tune().fit(X, y, sample_weight=y)
