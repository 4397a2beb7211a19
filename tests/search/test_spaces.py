import math

import numpy as np
import pytest
from hyperopt import hp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from bottomline import InputError
from bottomline.search.leaderboard import Leaderboard
from bottomline.search.spaces import space_for
from bottomline.search.study import Study, algorithm
from bottomline.search.trials import State, Trial
from bottomline.search.yaml_spaces import parse_space


def draw(space, count, estimator=None, models=None, algo="random"):
    study = Study(space_for(estimator, space, models), algorithm(algo), 0, [], [])
    for number in range(count):
        point = study.ask([], Leaderboard())
        params = study.space.decode(point).reported
        study.tell(Trial(number, point, params, State.COMPLETE, number % 7))
    return [trial.params for trial in study.trials]


def values(expression, count=200, algo="random"):
    space = parse_space({"C": expression}) if isinstance(expression, dict) else {"C": expression}
    return [params["C"] for params in draw(space, count, LogisticRegression(), algo=algo)]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"choice": [200, 512, "a", None]}, {200, 512, "a", None}),
        ({"randint": 3}, {0, 1, 2}),
        ({"randint": [5, 8]}, {5, 6, 7}),
        ({"quniform": [0.1, 0.3, 0.1]}, {0.1, 0.2, 0.3}),
        ({"quniform": {"low": 1, "high": 10, "q": 3}}, {3, 6, 9}),
        ({"qloguniform": [1, 16, 5]}, {5, 10, 15}),
    ],
)
def test_discrete_distributions_give_exactly_their_values(written, expected):
    drawn = values(written)
    assert set(drawn) == expected
    assert set(map(type, drawn)) == set(map(type, expected))


@pytest.mark.parametrize(
    ("written", "quartiles"),
    [
        ({"uniform": [2, 6]}, [3, 4, 5]),
        ({"loguniform": [1, 16]}, [2, 4, 8]),
        ({"normal": [10, 3]}, [8, 10, 12]),
        ({"qnormal": [10, 3, 1]}, [8, 10, 12]),
        ({"lognormal": [100, 0.5]}, [71, 100, 140]),
        ({"qlognormal": [100, 0.5, 1]}, [71, 100, 140]),
    ],
)
def test_continuous_distributions_are_on_the_scale_typed(written, quartiles):
    assert np.percentile(values(written, 400), [25, 50, 75]) == pytest.approx(quartiles, rel=0.15)


@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from([0.01, 0.3, 1, 7]), st.booleans())
def test_quantised_values_stay_within_their_bounds(low, width, step, logarithmic):
    kind = "qloguniform" if logarithmic else "quniform"
    assert all(low <= x <= low + width for x in values({kind: [low, low + width, step]}, 10))


def test_tpe_takes_randint_bounds_by_keyword():
    assert set(values(hp.randint("C", low=5, high=8), 30, algo="tpe")) == {5, 6, 7}


def test_a_nested_choice_brings_its_own_settings():
    dart = {"boosting_type": "dart", "drop_rate": {"choice": [0.1, {"uniform": [0.5, 0.6]}]}}
    space = parse_space({"mode": {"choice": [{"boosting_type": "gbdt"}, dart]}})
    drawn = draw(space, 30, models=["lightgbm"], algo="tpe")
    assert {(params["boosting_type"], len(params)) for params in drawn} == {
        ("gbdt", 2),
        ("dart", 3),
    }
    assert {math.floor(params.get("drop_rate", 0) * 10) for params in drawn} == {0, 1, 5}


def test_a_setting_that_is_a_dict_stays_one():
    weights = [{0: 1, 1: 5}, {"ok": 1, "fraud": 5}]
    for space in (
        {"class_weight": hp.choice("w", weights)},
        parse_space({"class_weight": {"choice": weights}}),
    ):
        drawn = [params["class_weight"] for params in draw(space, 12, LogisticRegression())]
        assert all(weight in drawn for weight in weights)


def test_each_learner_has_a_turn_and_may_share_labels():
    space = {name: {"max_depth": hp.choice("depth", [3])} for name in ("xgboost", "catboost")}
    first, second, third = draw(space, 3, models=[*space, "lightgbm"])
    assert (third["model"], "num_leaves" in third) == ("lightgbm", True)
    assert [first, second] == [{"model": name, "max_depth": 3} for name in space]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"unifrom": [0, 1]}, "Did you mean 'uniform'"),
        ({"randit": 5}, "Did you mean 'randint'"),
        ({"uniform": [1, 0]}, "low below high"),
        ({"uniform": [0]}, "2 numbers"),
        ({"uniform": ["a", 1]}, "2 numbers"),
        ({"randint": [0.5, 3]}, "whole numbers"),
        ({"loguniform": [-5, 0]}, "not its logarithm"),
        ({"quniform": [0, 1, 0]}, "q above 0"),
        ({"normal": [0, -1]}, "sigma above 0"),
        ({"choice": []}, "list of options"),
        ({"uniform": [0, 1], "q": 2}, "Give one distribution"),
    ],
)
def test_a_bad_distribution_is_explained(written, message):
    with pytest.raises(InputError, match=f"^depth.*{message}"):
        parse_space({"depth": written})


@pytest.mark.parametrize(
    ("space", "models", "message"),
    [
        (None, ["xgbost"], "Did you mean 'xgboost'"),
        ({"xgboost": {}, "catbost": {}}, None, "Did you mean 'catboost'"),
        ({"mode": hp.choice("m", [{"gamma": 1}, {"gama": 1}])}, ["xgboost"], "no setting 'gama'"),
        ({"eta": hp.uniform("a", 0, 1), "gamma": hp.uniform("a", 0, 1)}, ["xgboost"], "label 'a'"),
        ([1, 2], None, "maps settings"),
    ],
)
def test_a_bad_space_is_explained(space, models, message):
    with pytest.raises(InputError, match=message):
        space_for(None, space, models)
