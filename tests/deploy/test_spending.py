"""A daily budget is shared by all the files of a day, through the decision log."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError, Newsvendor, PayoffTable, Rule, fit_policy, load_policy
from bottomline.data.locations import Location
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.monitoring import monitor
from bottomline.deploy.outcomes import JoinOptions, join_outcomes
from bottomline.deploy.registry import Check, Registry, run_name
from bottomline.deploy.shadow_evidence import ShadowEvidence
from bottomline.deploy.totals import scoring_sentences
from bottomline.pipelines.parameters import check_parameters
from bottomline.pipelines.scoring.nodes import decide_rows
from bottomline.training.policies import with_metadata

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

TABLE = {"pass": {0: 0, 1: "-amount"}, "review": {0: -2, 1: -2}}
RULES = [
    Rule("huge", "amount > 198", action="review"),
    Rule("known", "known == 1", forbid="review"),
]
DAILY = {"budget": {"review": 10}, "per": ["team", "day"]}
STORED = Path(__file__).parents[1] / "stored/deployment_4"


def payments(seed, days=(1,), size=200):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"key": [f"{seed}-{row}" for row in range(size)], "known": 0})
    rows = rows.assign(risk=rng.beta(1, 5, size), amount=rng.uniform(20, 190, size).round(2))
    hours = 24 * rng.choice(days, size) + rng.integers(24, size=size)
    rows["at"] = pd.Timestamp("2026-05-01") + pd.to_timedelta(hours, "h")
    return rows.assign(team=rng.choice([7, 8], size))


def trained(scoring=None, **options):
    rows = payments(0, range(-90, 0), 2_000)
    y = (
        np.random.default_rng(0).poisson(20 * rows["risk"])
        if scoring
        else 1 * (np.random.default_rng(0).random(2_000) < rows["risk"])
    )
    usual = {"scoring": scoring or PayoffTable(TABLE, {"review": "amount / 50"}), "id": "key"}
    return fit_policy("risk", rows, y, **usual | options)


@pytest.fixture(scope="module")
def policy():
    return trained(time="at", rules=RULES)


class Desk:
    """The scoring node, with a live policy and a log."""

    def __init__(self, folder, policy):
        self.folder, self.log = folder, DecisionLog(Location.local(folder / "log"))
        self.registry = Registry(Location.local(folder / "r"), lambda at: load_policy(at.path))
        check = Check(None, [], [], 1.0, None, 1.0, None, None)
        self.registry.add(with_metadata(policy, name=run_name()), check, lambda _: "")

    def score(self, rows, ignore_runs=(), **scoring):
        if isinstance(rows, pd.DataFrame):
            rows.to_csv(file := self.folder / f"{rows['key'].iloc[0]}.csv", index=False)
        given = {"data": {"target": "fraud", "id": "key"}, "scoring": scoring | {"n_jobs": 1}}
        given |= {"objective": {"type": "payoff_table", "table": TABLE}}
        parameters = check_parameters(given | {"monitoring": {"ignore_runs": [*ignore_runs]}})
        source = file if isinstance(rows, pd.DataFrame) else rows
        _, *chunks, self.figures = decide_rows(parameters, self.registry, self.log, source)
        return pd.concat(chunks, ignore_index=True)


def reviews(lines, rows):
    return (lines["decision"] == "review").groupby([rows["team"], rows["at"].dt.day]).sum()


def test_a_later_file_gets_only_what_its_days_have_left(policy, tmp_path):
    desk, morning, later = Desk(tmp_path, policy), payments(1, size=14), payments(2, (1, 2))
    first = reviews(desk.score(morning, **DAILY), morning)
    assert first.between(1, 9).all()
    second = reviews(lines := desk.score(later, **DAILY), later)
    assert second.add(first, fill_value=0).tolist() == [10] * 4
    assert f"Earlier runs have used {first.sum()} of" in " ".join(
        scoring_sentences(desk.figures, None)
    )
    left = later.assign(left=10 - later["team"].map(first.droplevel(1)) * (later["at"].dt.day == 2))
    wanted = policy.decide(left, budget={"review": "left"}, per=DAILY["per"])
    assert lines["decision"].tolist() == wanted["decision"].tolist()
    assert desk.score(later, **DAILY)["decision"].equals(lines["decision"])
    assert not reviews(desk.score(third := payments(3, (1, 2)), **DAILY), third).any()
    assert reviews(desk.score(third, ["2-0.csv", "1-0.csv"], **DAILY), third).tolist() == [10] * 4


def test_rows_that_come_again_keep_their_reviews_and_count_once(policy, tmp_path):
    desk, morning = Desk(tmp_path, policy), payments(1, size=14)
    first, whole = (
        desk.score(morning, **DAILY),
        pd.concat([payments(2), morning], ignore_index=True),
    )
    lines = desk.score(whole, explore=0.2, **DAILY)
    is_paid = (first["decision"] == "review").to_numpy()
    assert (lines[-14:][is_paid]["propensity_review"] == 1).all()
    assert {*lines[-14:][is_paid]["decision"]} == {"review"}
    assert desk.figures["budget"]["kept"] == is_paid.sum()
    last = reviews(desk.score(payments(3), **DAILY), payments(3))
    assert (reviews(lines, whole) + last).tolist() == [10, 10]
    opted_out = desk.score(whole[::-1].assign(known=1), **DAILY)
    assert {*opted_out["decision"]} == {"pass"}


def test_rows_that_explored_keep_their_draws_in_a_retry_and_in_a_longer_file(policy, tmp_path):
    desk, morning, options = Desk(tmp_path, policy), payments(1, size=30), DAILY | {"explore": 0.5}
    first = desk.score(morning, **options)
    longer = desk.score(pd.concat([payments(2), morning], ignore_index=True), **options)
    drawn = ["decision", "explored", "propensity_pass", "propensity_review"]
    assert longer[drawn][200:].reset_index(drop=True).equals(first[drawn])
    assert desk.score(morning, **options).equals(first)
    assert desk.figures["budget"] == desk.figures["budget"] | {"kept": 30, "changed": 0}
    desk.score(morning[::-1].assign(risk=0.5), **options)
    assert "have changed, count as new: 30" in " ".join(scoring_sentences(desk.figures, None))


def test_a_team_is_the_same_in_any_spelling(policy, tmp_path):
    desk = Desk(tmp_path, policy)
    for seed, name, wanted in [(1, "North", 10), (2, " north", 0)]:
        rows = payments(seed).assign(site=name)
        lines = desk.score(rows, budget={"review": 10}, per=["site", "day"])
        assert (lines["decision"] == "review").sum() == wanted


def test_a_forced_row_is_decided_and_logged_even_when_the_day_is_spent(policy, tmp_path):
    desk, late = Desk(tmp_path, policy), payments(2)
    desk.score(payments(1), **DAILY)
    late.loc[5, "amount"], late.loc[6, "known"] = 199, np.nan
    lines = desk.score(late, **DAILY)
    assert np.flatnonzero(lines["decision"] == "review").tolist() == [5]
    assert lines["status"][6] == "error: the rule 'known' reads an empty 'known'"
    assert desk.log.runs()[-1].lines("decided_by")["decided_by"].dropna().to_dict() == {5: "huge"}
    assert "exceeded in 1 of its groups" in " ".join(scoring_sentences(desk.figures, None))


def test_a_run_without_a_budget_counts_too_if_it_is_known_whose_it_used(policy, tmp_path):
    desk = Desk(tmp_path, policy)
    used = (desk.score(payments(1, size=14))["decision"] == "review").sum()
    with pytest.raises(InputError, match=r"1-0.csv.*did not log 'team'.*`monitoring.ignore_runs`"):
        desk.score(payments(2), **DAILY)
    lines = desk.score(payments(2), budget={"review": 20}, per="day")
    assert (lines["decision"] == "review").sum() == 20 - used


def test_without_a_time_the_day_is_that_of_scoring_and_other_groups_start_afresh(tmp_path):
    desk, files = Desk(tmp_path, trained()), [payments(1), payments(2, (5,))]
    spent = [
        rows["amount"]
        @ (desk.score(rows, budget={"spend": 30}, per="day")["decision"] == "review")
        / 50
        for rows in files
    ]
    assert 29 < spent[0] <= sum(spent) <= 30
    lines = desk.score(payments(3), budget={"review": 4}, per="team")
    assert (lines["decision"] == "review").sum() == 8


def test_files_share_the_budget_of_a_campaign_that_has_a_date(policy, tmp_path):
    desk, asked = Desk(tmp_path, policy), {"budget": {"review": 10}, "per": ["team", "began"]}
    files = [payments(day, (day,)).assign(team=7, began="2026-05-01") for day in (1, 9)]
    files.append(payments(20, (20,)).assign(team=7, began="2026-05-20"))
    used = [(desk.score(rows, **asked)["decision"] == "review").sum() for rows in files]
    assert used == [10, 0, 10]


def test_a_row_that_a_file_repeats_is_pointed_out(policy, tmp_path):
    desk, rows = Desk(tmp_path, policy), payments(1)
    others = [rows[3:5].assign(risk=0.9), rows[5:7].assign(key=["a", "b"])]
    assert len(desk.score(pd.concat([rows, rows[:3], *others]))) == 207
    assert "id, time and features: at least 3." in " ".join(scoring_sentences(desk.figures, None))


def test_a_copy_of_a_row_that_was_decided_has_not_changed(policy, tmp_path):
    desk, rows = Desk(tmp_path, policy), payments(1)
    desk.score(rows, **DAILY)
    desk.score(pd.concat([rows[::-1], rows]), **DAILY)
    assert (desk.figures["budget"]["kept"], desk.figures["budget"]["changed"]) == (20, 0)


def test_a_day_s_orders_share_its_total(tmp_path):
    desk = Desk(tmp_path, trained(Newsvendor(3, 1, step=2, low=0), time="at"))
    options = {"budget": 100, "per": "at"}
    totals = [
        desk.score(payments(seed, size=12), **options)["decision"].sum() for seed in (1, 2, 3)
    ]
    assert totals[0] < 100
    assert [sum(totals[:2]), totals[2]] == [100, 0]


def test_a_folder_of_files_explores_within_its_budgets_as_one_table_does(policy, tmp_path):
    rows, options = payments(1, (1, 2), 600), DAILY | {"explore": 0.3}
    (folder := tmp_path / "new").mkdir()
    for part in range(3):
        rows[200 * part : 200 * (part + 1)].to_csv(folder / f"{part}.csv", index=False)
    lines, wanted = Desk(tmp_path, policy).score(folder, **options), policy.decide(rows, **options)
    pd.testing.assert_frame_equal(lines[[*wanted]], wanted, check_dtype=False)
    assert reviews(lines, rows).max() <= 10


def test_a_stored_log_of_format_4_still_says_what_was_spent(policy, tmp_path):
    shutil.copytree(STORED / "decision_log", tmp_path / "log")
    first = reviews(pd.read_csv(STORED / "decided.csv"), payments(1, size=14))
    second = reviews(Desk(tmp_path, policy).score(payments(2), **DAILY), payments(2))
    assert first.all()
    assert (first + second).tolist() == [10, 10]


def test_it_also_prices_an_override_and_its_shadow_s_verdict_still_counts(tmp_path):
    shutil.copytree(STORED / "decision_log", tmp_path / "log")
    outcomes = payments(1, size=14)[["key", "amount"]].assign(fraud=1, decision="pass")
    log, options = DecisionLog(Location.local(tmp_path / "log")), JoinOptions("key", "fraud", {})
    _, summary = monitor(join_outcomes(log, {"outcomes.csv": outcomes}, options), None)
    assert summary["total"]["payoff"] == pytest.approx(-outcomes["amount"].sum())
    assert ShadowEvidence.read(Location.local(STORED), "live") == (
        "gain",
        ["It is clearly better."],
    )
