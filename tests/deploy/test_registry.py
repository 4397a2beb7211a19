"""Storing, numbering, promoting and adopting policies."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import CostBenefitMatrix, InputError, fit_policy, load_policy
from bottomline.data.locations import Location
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.promotion import Promoter
from bottomline.deploy.provenance import as_stored
from bottomline.deploy.registry import Check, Registry, run_name
from bottomline.deploy.scoring import ScoringRun, choose_policy
from bottomline.deploy.tables import TableReader
from bottomline.pipelines.parameters import check_parameters
from bottomline.pipelines.provenance import settings_of
from bottomline.policy.metadata import RunRecord
from bottomline.training.policies import with_metadata

STORED = Path(__file__).parents[1] / "stored/deployment_1/data/06_models/mine/registry"
PARAMETERS = {
    "data": {"target": "fraud"},
    "objective": {"type": "cost_benefit", "false_positive": -5, "false_negative": "-amount"},
    "model": {"score": "risk"},
}
DEARER = {"objective": {"false_positive": -6}}
CAPPED = {"search": {"limits": {"max_share": 0.1}}}
UNPROVEN = ["No proven gain."]


def parameters_with(changes):
    changed = {key: PARAMETERS[key] | changes[key] for key in changes.keys() & PARAMETERS}
    return check_parameters(PARAMETERS | changes | changed)


class Store:
    """A registry, to which policies are added as if runs with some parameters had made them."""

    def __init__(self, folder, policy):
        self.folder, self.policy = folder, policy
        place = Location.local(folder)
        self.log = DecisionLog(place / "log")
        self.registry = Registry(
            place / "registry", lambda one: load_policy(one.path), place / "released"
        )

    def add(self, refusals=(), policy=None, **changes):
        parameters, live = parameters_with(changes), self.registry.live()
        rows = {"split": parameters.split.model_dump()}
        run = RunRecord(rows, parameters.configuration(), None, None)
        policy = with_metadata(policy or self.policy, name=run_name(), run=run)
        check = Check(live and live.name, [*refusals], [], 1200.0, [900.0, 1500.0], 1.0, "$", None)
        settings = as_stored(settings_of(parameters).of_check)
        return self.registry.add(policy, check._replace(settings=settings), lambda _: "A card")

    def promoter(self, **changes):
        return Promoter(self.registry, settings_of(parameters_with(changes)))

    def promote(self, name=None, force=False, **changes):
        return "\n".join(self.promoter(**changes).promote(name, force=force))

    def rollback(self, **changes):
        return "\n".join(self.promoter(**changes).rollback())

    def score(self, rows, named=None, **changes):
        """Return the decisions and their figures."""
        promoter, reader = self.promoter(**changes), TableReader(["risk"], "scoring.path")
        run = ScoringRun(choose_policy(promoter, named), promoter, self.log, reader)
        *chunks, figures = run.results(rows)
        return pd.concat(chunks), figures

    def released(self):
        return load_policy(self.folder / "released").metadata.name


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"risk": rng.normal(size=400), "amount": rng.uniform(10, 90, 400)})
    return rows.assign(fraud=1 * (rng.random(400) < expit(2 * rows["risk"] - 2)))


@pytest.fixture(scope="module")
def policy(rows):
    costs = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
    return fit_policy("risk", rows.drop(columns="fraud"), rows["fraud"], scoring=costs)


@pytest.fixture
def store(tmp_path, policy):
    return Store(tmp_path, policy)


def test_a_policy_is_named_by_its_number_or_by_its_stored_name(store):
    first, second = store.add(), store.add()
    assert store.promote("1") == "Policy 1 is now live."
    assert store.promote(first.name) == "Policy 1 is already live."
    assert store.registry.version("2") == store.registry.version(second.name) == second
    store.add()
    assert store.promote("3").startswith("Policy 3 is now live, in place of policy 1.")
    assert store.registry.log()[0]["live"] == first.name
    with pytest.raises(InputError, match=r"no policy '4'. `bottomline policies` lists them"):
        store.promote("4")
    with pytest.raises(InputError, match=f"Did you mean {second.name!r}"):
        store.promote(second.name[:-1])


def test_a_number_is_never_used_again(store):
    versions = [store.add() for _ in range(3)]
    store.registry.prune([versions[0].name, versions[2].name], dry_run=False)
    assert store.registry.reserve("a run that fails") == 4
    store.add()
    assert [store.registry.number(one.name) for one in store.registry.versions()] == [2, 5]
    for number in ("1", "4"):
        with pytest.raises(InputError, match=f"Policy {number} has been pruned .* not stored it"):
            store.promote(number)


def test_runs_at_once_get_different_numbers_and_keep_them(store):
    names = [f"run {one}" for one in range(12)] * 2
    with ThreadPoolExecutor(6) as pool:
        numbers = [*pool.map(store.registry.reserve, names)]
    assert sorted(numbers[:12]) == [*range(1, 13)]
    assert numbers[12:] == numbers[:12] == [*map(store.registry.number, names[:12])]


@pytest.mark.parametrize("first_step", ["add", "prune", "settle"])
def test_the_policies_of_release_0_2_are_numbered_for_good_from_the_oldest(first_step, store):
    shutil.copytree(STORED, store.folder / "registry")
    older, newer = sorted(one.name for one in (STORED / "versions").iterdir())
    files = [*store.folder.rglob("*")]
    assert store.registry.numbers() == {older: 1, newer: 2}
    assert [*store.folder.rglob("*")] == files
    (store.folder / "registry/log.json").unlink()
    {
        "add": store.add,
        "prune": lambda: store.registry.prune([older], dry_run=False),
        "settle": store.registry.settle,
    }[first_step]()
    shutil.rmtree(store.folder / "registry/versions" / older, ignore_errors=True)
    assert store.registry.number(newer) == 2


def test_a_suggested_command_names_the_environment_as_each_has_its_own_numbers(store):
    store.registry = replace(store.registry, name="fraud")
    live = store.add()
    store.promote()
    assert "`bottomline promote --env fraud`" in store.promoter().advice(store.add())
    assert store.promoter().waiting(live)["command"] == "bottomline promote 2 --env fraud"
    assert "`bottomline rollback --env fraud`" in store.promote()


def test_a_policy_that_fails_the_check_goes_live_only_by_force(store):
    first = store.add()
    store.promote()
    second = store.add(UNPROVEN)
    assert store.promoter().advice(second) is None
    with pytest.raises(InputError, match=r"Policy 2 is not promoted\.\n  No proven gain"):
        store.promote()
    assert store.registry.live() == first
    assert "fails the check: No proven gain" in "".join(store.promoter().list_policies())
    assert "Overridden by --force: No proven gain" in store.promote(force=True)
    assert store.registry.live().name == second.name == store.released()
    assert store.registry.log()[-1]["overridden"] == UNPROVEN


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        (DEARER, "objective.false_positive"),
        (CAPPED, "search.limits.max_share"),
        ({"data": {"filter": "amount > 11"}}, "data.filter"),
        ({"split": {"refit": True}}, "split.refit"),
        ({"seed": 1}, "seed"),
    ],
)
def test_a_what_if_goes_live_only_by_its_name(changes, key, store):
    version = store.add(**changes)
    advice = store.promoter().advice(version)
    assert (f"`{key}`" in advice, "promote" in advice) == (True, False)
    with pytest.raises(InputError, match=f"`{key}`"):
        store.promote()
    assert store.registry.live() is None
    store.promote("1")
    assert store.registry.live() == version


def test_rollback_undoes_one_promotion_after_another(store, rows):
    versions = []
    for fee in (-5, -10, -20):
        versions.append(store.add(objective={"false_positive": fee}))
        store.promote(versions[-1].name)
    assert "changes from -20 to -10" in store.rollback()
    assert store.registry.live() == versions[1]
    assert store.rollback().endswith("Policy 1 is live again, in place of policy 2.")
    decided, figures = store.score(rows)
    assert ({*decided["policy"]}, figures["waiting"]) == ({versions[0].name}, None)
    with pytest.raises(InputError, match="none to roll back to"):
        store.rollback()
    assert store.registry.live().name == versions[0].name == store.released()
    listed = [*store.promoter().list_policies()]
    assert [line.split("  ")[-1] for line in listed[1:4]] == ["live", *["rolled back"] * 2]
    assert listed[3].split()[:6] == [
        "3",
        versions[2].name,
        "$1,200.00",
        "$900.00",
        "to",
        "$1,500.00",
    ]
    assert [line.partition(" UTC  ")[2] for line in listed[5:]] == [
        *(f"Policy {number} was promoted." for number in (1, 2, 3)),
        *(f"Policy {number} was restored by a rollback." for number in (2, 1)),
    ]


def test_a_policy_that_was_rolled_back_does_not_return_by_a_scheduled_job(store):
    first = store.add()
    store.promote()
    store.add(**DEARER)
    store.promote(**DEARER)
    store.rollback(**DEARER)
    with pytest.raises(InputError, match="was live before, and was taken out of use"):
        store.promote(**DEARER)
    again = store.add(**DEARER)
    assert "policy 2, which was taken out of use" in store.promoter(**DEARER).advice(again)
    with pytest.raises(InputError, match="policy 2, which was taken out of use"):
        store.promote(**DEARER)
    assert store.released() == first.name
    store.promote("3", **DEARER)
    assert store.released() == again.name


def test_a_policy_that_reads_a_protected_column_neither_scores_nor_goes_live(store, rows):
    protecting = {"data": {"protected": ["Amount"]}}
    store.add()
    with pytest.raises(InputError, match="decides by 'amount'"):
        store.score(rows, **protecting)
    with pytest.raises(InputError, match="decides by 'amount'"):
        store.promote("1", **protecting)
    assert store.registry.live() is None
    store.promote(force=True, **protecting)
    for named in (None, "1"):
        with pytest.raises(InputError, match="decides by 'amount'"):
            store.score(rows, named, **protecting)
    costs = CostBenefitMatrix(false_positive=-5, false_negative=-50)
    flat = store.add(policy=fit_policy("risk", rows[["risk"]], rows["fraud"], scoring=costs))
    store.promote()
    with pytest.raises(InputError, match="Policy 1 cannot be live again"):
        store.rollback(**protecting)
    assert {*store.score(rows, **protecting)[0]["policy"]} == {flat.name}


def test_scoring_adopts_the_newest_candidate_that_passes_with_the_project_s_terms(store, rows):
    store.add()
    wanted = store.add()
    store.add(**DEARER)
    store.add(**CAPPED)
    store.add(UNPROVEN)
    with pytest.raises(InputError, match="needs the column 'risk'"):
        store.score(rows.drop(columns="risk"))
    assert (store.registry.live(), store.log.runs()) == (None, [])
    assert [store.score(rows)[1]["adopted"] for _ in range(2)] == [True, False]
    assert [(one["action"], one["live"]) for one in store.registry.log()] == [
        ("adopt", wanted.name)
    ]


@pytest.mark.parametrize(
    ("made", "project", "message"),
    [
        ({"refusals": UNPROVEN}, {}, r"No proven gain.* `bottomline promote --force`"),
        (DEARER, {}, r"-6 for `objective.false_positive`, where the project has -5.* promote 1`"),
        ({}, CAPPED, r"no value for `search\.limits\.max_share`"),
        ({"data": {"filter": "amount > 11"}}, {}, r"`data\.filter`, where the project has"),
    ],
)
def test_scoring_adopts_nothing_that_is_unproven_or_has_other_terms(
    made, project, message, store, rows
):
    with pytest.raises(InputError, match="no policy yet"):
        store.score(rows)
    store.add(**made)
    with pytest.raises(InputError, match=message):
        store.score(rows, **project)
    assert store.registry.live() is None


def test_only_a_promotion_changes_the_terms_that_scoring_uses(store, rows, policy):
    store.add()
    before, _ = store.score(rows)

    def is_unchanged(changes):
        with pytest.warns(UserWarning, match="keeps its own payoffs, constraints"):
            return store.score(rows, **changes)[0].equals(before)

    assert is_unchanged(DEARER)
    assert is_unchanged(CAPPED)
    store.add(policy=policy.reprice(**CAPPED["search"]), **CAPPED)
    assert is_unchanged(CAPPED)
    store.promote(**CAPPED)
    assert not store.score(rows, **CAPPED)[0]["decision"].equals(before["decision"])
    store.rollback(**CAPPED)
    assert is_unchanged(CAPPED)


def test_scoring_says_whether_a_waiting_candidate_passes(store, rows):
    live = store.add()
    store.promote()
    for number, refusals in [(2, UNPROVEN), (3, [])]:
        waiting, figures = store.add(refusals), store.score(rows)[1]
        assert figures["policy_numbers"] == {live.name: 1, waiting.name: number}
        assert figures["waiting"]["policy"] == waiting.name
        assert figures["waiting"]["passes"] == (not refusals)


def test_a_live_policy_whose_folder_is_deleted_comes_back_from_its_copy(store, rows):
    folder = store.add().folder.path
    before, _ = store.score(rows)
    shutil.rmtree(folder)
    store.registry.settle()
    assert store.score(rows)[0].equals(before)
    for gone in (folder, store.folder / "released"):
        shutil.rmtree(gone)
    with pytest.warns(UserWarning, match="folder .* is missing"):
        store.registry.settle()


@pytest.mark.parametrize("file", ["released/.draft-policy/", "log.json", "released/policy.json"])
def test_a_promotion_changes_the_log_and_released_or_neither(file, store, monkeypatch):
    first, rename = store.add(), os.replace
    store.promote()
    store.add()

    def failing(draft, target):
        if file in str(target):
            raise OSError(errno.ENOSPC, "No space left on device")
        rename(draft, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(InputError, match="Policy 2 cannot be put in"):
        store.promote()
    assert [one["live"] for one in store.registry.log()] == [first.name] == [store.released()]


def test_a_promotion_that_is_cut_short_is_either_made_or_not(tmp_path, policy, monkeypatch):
    outcomes, rename = [], os.replace
    while "whole" not in outcomes:
        store, writes = Store(tmp_path / str(len(outcomes)), policy), itertools.count()
        store.add()
        store.promote()
        candidate = store.add(policy=policy.reprice(**CAPPED["search"]), **CAPPED)

        def dying(*paths, writes=writes):
            if next(writes) >= len(outcomes):
                raise SystemExit(9)
            rename(*paths)

        with monkeypatch.context() as killed:
            killed.setattr(os, "replace", dying)
            try:
                store.promote(**CAPPED)
                outcomes.append("whole")
            except SystemExit:
                outcomes.append(store.registry.live() == candidate)
        store.released()
        store.registry.settle()
        assert store.released() == store.registry.live().name
    assert [*dict.fromkeys(outcomes)] == [False, True, "whole"]
