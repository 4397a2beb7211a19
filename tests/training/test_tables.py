"""A project's keys mean what Python's arguments do, and are checked before any search."""

import pytest

from bottomline import BayesSearchCV, CostBenefitMatrix, InputError
from bottomline.pipelines.ingestion.nodes import select_rows
from bottomline.pipelines.parameters import check_parameters
from bottomline.pipelines.search.nodes import search_for_policy
from bottomline.pipelines.splitting.nodes import split_rows

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

COSTS = {"false_positive": -5, "false_negative": "-amount"}
SEARCH = {"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}


def parameters_with(data, **sections):
    given = {"data": {"target": "fraud"} | data, "objective": {"type": "cost_benefit"} | COSTS}
    return check_parameters(given | {"search": SEARCH} | sections)


def trained(parameters, table):
    train, _, record = split_rows(parameters, *select_rows(parameters, table))
    return train, search_for_policy(parameters, train, record)[2]


@pytest.fixture
def table(payments):
    X, y = payments
    return X.assign(fraud=y, day=range(len(X)), key=[f"p{one}" for one in X.index])


def test_the_same_declaration_gives_the_same_policy_as_in_python(table):
    data = {"id": "key", "time": "day", "ignore": "noise", "confirmed": {"risk": ["change"]}}
    train, policy = trained(parameters_with(data), table)
    search = BayesSearchCV(scoring=CostBenefitMatrix(**COSTS), random_state=0, **SEARCH, **data)
    search.fit(train.drop(columns="fraud"), train["fraud"])
    assert policy.decide(table).equals(search.policy_.decide(table))
    assert policy.metadata.roles.trusted("change") == ["risk"]


@pytest.mark.parametrize(
    ("data", "sections", "message"),
    [
        ({"ignore": "nois"}, {}, "`data.ignore` needs the column 'nois'.* mean 'noise'"),
        ({"weight": "rows"}, {}, "`data.weight` needs the column 'rows'"),
        ({"group": "shops"}, {}, "`data.group` needs the column 'shops'"),
        ({"text": "shops"}, {}, "`data.text` needs the column 'shops'"),
        ({"confirmed": {"risks": "leak"}}, {}, "`data.confirmed` needs the column 'risks'"),
        ({"entities": "shop"}, {}, "`data.entities` need the order of the rows"),
        ({"time": "day", "protected": "day"}, {}, "take it out of `data.time`"),
        ({"propensity": "risk"}, {}, "`data.propensity` is for an experiment"),
        ({}, {"split": {"gap": 3}}, "`split.gap` needs the order of the rows"),
        ({}, {"search": {"monotone": {"risk": 2}}}, "`search.monotone` gives 'risk'"),
        ({}, {"search": {"limits": {"max_mean_spend": 1}}}, "needs the objective's `spend`"),
    ],
)
def test_a_parameter_that_does_not_fit_the_rows_stops_the_ingestion(table, data, sections, message):
    with pytest.raises(InputError, match=message):
        select_rows(parameters_with(data, **sections), table)


def test_a_project_names_the_checks_that_it_switches_off(table):
    table["refund"] = table["fraud"] * table["amount"]
    with pytest.raises(InputError, match=r"add \{'refund': \['leak'\]\} to `data.confirmed`"):
        trained(parameters_with({"confirmed": {"refund": ["change"]}}), table)
    _, policy = trained(parameters_with({"confirmed": ["shop", {"refund": ["leak"]}]}), table)
    assert policy.metadata.roles.trusted("leak") == ["shop", "refund"]
    with pytest.raises(InputError, match="Did you mean 'leak'"):
        parameters_with({"confirmed": {"refund": ["leaks"]}})


def test_a_plain_list_is_recorded_as_earlier_releases_recorded_it():
    recorded = parameters_with({"confirmed": "shop"}).configuration()["data"]
    assert recorded["confirmed"] == ["shop"]
