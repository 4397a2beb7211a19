import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import ExtraTreeRegressor

from bottomline.models.learners.extra_trees import ExtraTrees, Forest, Ranks


def table(seed, rows=200):
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [rng.lognormal(0, 3, rows), rng.integers(3, size=rows), rng.normal(size=rows)]
    ).astype(np.float32)
    X[rng.random(X.shape) < 0.1] = np.nan
    return np.column_stack([X, np.full(rows, np.nan), np.ones(rows)]), rng.integers(2, size=rows)


def grown(X, y, smoothing, count=3, **settings):
    ranks = Ranks.of(X)
    trees = [
        ExtraTreeRegressor(random_state=n, **settings).fit(ranks.table, y) for n in range(count)
    ]
    return Forest.from_trees([tree.tree_ for tree in trees], ranks, smoothing), trees, ranks


@given(seed=st.integers(0, 999), least=st.integers(1, 20))
def test_the_arrays_predict_from_raw_columns_what_the_trees_do_from_ranks(seed, least):
    X, y = table(seed)
    ours, trees, ranks = grown(X, y, 0, min_samples_leaf=least)
    theirs = np.mean([tree.predict(ranks.table) for tree in trees], axis=0)
    np.testing.assert_allclose(ours.probability(X), theirs, atol=1e-7)


def test_smoothing_draws_a_leaf_towards_its_parent():
    X, y = np.array([[0.0], [0], [0], [1]]), np.array([0, 0, 0, 1])
    by_hand = [(0 + 2 * 0.25) / (3 + 2)] * 3 + [(1 + 2 * 0.25) / (1 + 2)]
    assert grown(X, y, 2)[0].probability(X) == pytest.approx(by_hand, abs=1e-7)


def test_a_row_gets_the_same_bits_alone_in_any_batch_and_from_the_file():
    ours, new = grown(*table(0), 0.3, count=30)[0], table(1)[0]
    whole = ours.probability(new).tolist()
    assert [ours.probability(row[None])[0] for row in new] == whole
    assert ExtraTrees.load(ExtraTrees.dump(ours)).probability(new).tolist() == whole


def test_no_cut_is_a_training_value():
    X, y = table(0)
    ours = grown(X, y, 1)[0]
    assert not np.isin(ours.cut, X.astype(np.float32)).any()
