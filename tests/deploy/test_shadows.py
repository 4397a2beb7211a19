"""Shadows leave the live run as it is, and what they show counts at promotion."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import BayesSearchCV, CostBenefitMatrix, InputError, fit_policy, load_policy
from bottomline.data.locations import Location
from bottomline.deploy.candidates import Candidate
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.promotion import Promoter
from bottomline.deploy.registry import Check, Registry, run_name
from bottomline.pipelines.monitoring.nodes import (
    log_outcomes,
    monitor_outcomes,
    store_shadow_evidence,
)
from bottomline.pipelines.parameters import check_parameters
from bottomline.pipelines.provenance import settings_of
from bottomline.pipelines.scoring.nodes import decide_rows
from bottomline.training.policies import with_metadata

COSTS = {"false_positive": -5, "false_negative": "-amount"}
PARAMETERS = {
    "data": {"target": "fraud", "id": "key"},
    "objective": {"type": "cost_benefit"} | COSTS,
}
# The promotion check of a report words its refusals so, and the registry stores those words.
WORSE = "It is clearly worse than the live policy."


def payments(seed, size=1500):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"key": [f"{seed}-{row}" for row in range(size)]})
    rows["good"], rows["amount"] = rng.normal(size=size), rng.uniform(10, 90, size).round(2)
    rows["rough"] = rows["good"] + 2 * rng.normal(size=size)
    rows["at"] = pd.date_range(f"2025-{seed + 1:02}-01", f"2025-{seed + 1:02}-28", size).round("s")
    rows["card"] = [f"c{one}" for one in rng.integers(60, size=size)]
    return rows.assign(fraud=1 * (rng.random(size) < expit(3 * rows["good"] - 2)))


class Project:
    """The scoring and monitoring nodes, with a registry and a log."""

    def __init__(self, folder):
        self.log = DecisionLog(Location.local(folder / "log"))
        self.registry = Registry(
            Location.local(folder / "registry"), lambda at: load_policy(at.path)
        )
        self.promoter = Promoter(self.registry, settings_of(check_parameters(PARAMETERS)))

    def add(self, policy, *refusals, history=None):
        live = self.registry.live()
        check = Check(live and live.name, [*refusals], [], 1.0, None, 1.0, None, None, 0.5)
        self.registry.add(with_metadata(policy, name=run_name()), check, lambda _: "", history)

    def promote(self, number, **options):
        return " ".join(self.promoter.promote(str(number), **options))

    def results(self, rows, **scoring):
        parameters = check_parameters(PARAMETERS | {"scoring": scoring})
        return decide_rows(parameters, self.registry, self.log, rows.drop(columns="fraud"))

    def score(self, rows, **scoring):
        _, *chunks, self.figures = self.results(rows, **scoring)
        return pd.concat(chunks)

    def monitor(self, rows):
        outcomes, parameters = rows[["key", "fraud"]], check_parameters(PARAMETERS)
        _, summary, *_, joined = monitor_outcomes(parameters, self.registry, self.log, outcomes)
        log_outcomes(joined)
        store_shadow_evidence(self.registry, summary)
        return summary


@pytest.fixture(scope="module")
def policies():
    past, costs = payments(0), CostBenefitMatrix(**COSTS)
    X, y = past.drop(columns=["fraud", "at", "card"]), past["fraud"]
    return {name: fit_policy(name, X, y, scoring=costs, id="key") for name in ("rough", "good")}


@pytest.fixture
def project(tmp_path, policies):
    project = Project(tmp_path)
    project.add(policies["rough"])
    project.promote(1)
    return project


def test_a_shadow_has_the_same_budget_and_leaves_the_live_run_as_it_is(project, policies):
    project.add(policies["good"])
    rows = payments(1)
    rows["rough"] = rows["rough"].astype(str).mask(rows.index < 10, "high")
    alone = project.score(rows, budget=100, reasons=1)
    before, figures = project.monitor(rows), project.figures
    project.log.runs()[0].remove()
    pd.testing.assert_frame_equal(project.score(rows, budget=100, reasons=1, shadow=[2]), alone)
    (shadow,) = project.figures.pop("shadows")
    assert project.figures | {"run": None} == figures | {"run": None}
    live, beside = project.log.runs()
    assert (beside.name, beside.record["shadow_of"]) == (shadow["run"], live.name)
    assert (shadow["rows"], beside.lines("action")["action"].sum()) == (1500, 100)
    summary = project.monitor(rows)
    assert (summary["total"], summary["left_out"]) == (before["total"], before["left_out"])
    assert summary["challengers"][0]["rows"] == 1490


def test_a_shadow_that_fails_stops_nothing(project, policies):
    project.add(policies["good"])
    project.add(policies["rough"])
    rows = payments(1, 200).drop(columns="good")
    with pytest.warns(UserWarning, match="did not run in shadow"):
        lines = project.score(rows, shadow=[1, 2, 3, 9])
    assert lines["decision"].notna().all()
    live, lacking, fine, absent = (one["problem"] for one in project.figures["shadows"])
    assert ("It is live" in live, "'good'" in lacking, fine) == (True, True, None)
    assert "There is no policy '9'" in absent
    assert len(project.log.folder.children()) == 4


def test_a_run_that_is_undone_takes_its_shadows_with_it(project, policies):
    project.add(policies["good"])
    results = project.results(payments(1, 200), shadow=[2])
    start = next(results)
    next(one for one in results if isinstance(one, dict))
    assert len(project.log.runs()) == 2
    start.abort()
    assert not project.log.folder.children()


@pytest.mark.filterwarnings("ignore:The history has no outcome after 2025-02-28")
def test_a_shadow_keeps_a_history_only_if_the_live_policy_has_none(project):
    past = payments(0)
    X, y = past.drop(columns=["fraud", "rough"]), past["fraud"]
    search = BayesSearchCV(
        scoring=CostBenefitMatrix(**COSTS), id="key", time="at", entities=["card"]
    )
    search.set_params(gap="1D", n_iter=1, cv=2, models=["lightgbm"], random_state=0, verbose=False)
    policy = search.fit(X, y).policy_
    for _ in range(2):
        project.add(policy, history=Candidate.of(policy, (X, y, None)).history)
    project.score(rows := payments(1, 300), shadow=[2], max_pause="40D")
    project.monitor(rows)
    assert sum(".outcomes-" in one.name for one in project.log.folder.children()) == 1
    project.promote(2, force=True)
    project.score(rows := payments(2, 300), shadow=[3], max_pause="40D")
    assert ["history" in run.record for run in project.log.runs()] == [False, True, True, False]
    assert project.monitor(rows)["challengers"][-1]["changed"] == 0


def in_shadow(project, number):
    project.score(rows := payments(1), shadow=[number])
    project.monitor(rows)


@pytest.mark.parametrize("refusal", [WORSE, "It cannot be compared with the live policy. Why."])
def test_a_clear_gain_stands_in_for_the_comparison(refusal, project, policies):
    project.add(policies["good"], refusal)
    with pytest.raises(InputError, match=refusal):
        project.promote(2)
    in_shadow(project, 2)
    said = project.promote(2)
    assert "It is clearly better" in said
    assert "uses this gain in shadow, in place of the comparison" in said
    assert project.registry.log()[-1]["overridden"] == []


def test_a_clear_gain_stands_in_for_nothing_else(project, policies):
    project.add(policies["good"], WORSE, "It violates the constraint.")
    in_shadow(project, 2)
    version = project.registry.version("2")
    assert project.registry.refusals(version) == ["It violates the constraint."]
    assert "impact ratio" in project.registry.refusals(version, 0.8)[-1]


def test_the_evidence_must_be_against_the_policy_that_is_live_now(project, policies):
    project.add(policies["good"])
    project.add(policies["rough"])
    in_shadow(project, 2)
    project.promote(3)
    with pytest.raises(InputError, match="cannot be compared with the live policy 3"):
        project.promote(2)
    project.score(rows := payments(2))
    project.score(rows, policy="2")
    project.monitor(rows)
    assert "Policy 2 is now live, in place of policy 3" in project.promote(2)


def test_a_clear_loss_is_a_refusal(project, policies):
    project.add(policies["good"])
    project.promote(2)
    project.add(policies["rough"])
    in_shadow(project, 3)
    with pytest.raises(InputError, match="clearly worse than the live policy in shadow"):
        project.promote(3)
    assert "Overridden by --force" in project.promote(3, force=True)
