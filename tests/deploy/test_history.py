"""The history is kept from the training table, the scored files and the late outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bottomline import BayesSearchCV, CostBenefitMatrix, InputError
from bottomline.data.examples import synthetic_payments
from bottomline.deploy.history import ProjectHistory, history_rows
from bottomline.deploy.registry import Check, Registry, run_name
from bottomline.policy.metadata import RunRecord

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

TABLE = synthetic_payments(12_000, days=90)
DAYS = (TABLE["paid_at"] - pd.Timestamp("2026-01-01")).dt.days


def days(start, end):
    return TABLE[(start <= DAYS) & (end > DAYS)]


def trained_on(table):
    costs = CostBenefitMatrix(false_positive=-10, false_negative="-amount")
    search = BayesSearchCV(scoring=costs, n_iter=1, cv=2, models=["lightgbm"], verbose=False)
    search.set_params(id="payment", time="paid_at", gap="3D", entities=["card", "terminal"])
    search.set_params(random_state=0)
    return search.fit(table.drop(columns="fraud"), table["fraud"]).policy_


class Cards:
    """A registry and a log, and scoring by the `live` version with all that they hold."""

    def __init__(self, production, policy):
        production.id, production.target = "payment", "fraud"
        self.production, self.policy = production, policy
        self.registry = Registry(production.log.folder.parent / "registry", None)
        self.live = self.register(days(0, 70))

    def register(self, table):
        """Store the policy as a new version, with this training table."""
        run = RunRecord({}, {"data": {"target": "fraud"}, "objective": {}}, None, None)
        metadata = replace(self.policy.metadata, name=run_name(), run=run)
        self.policy = policy = replace(self.policy, metadata=metadata)
        rows = policy.schema.parser(policy.schema.columns).parse(table.drop(columns="fraud"))
        stored = history_rows(policy, rows, table["fraud"].to_numpy())
        check = Check(None, [], [], None, None, None, None, None)
        return self.registry.add(policy, check, lambda _: "", stored)

    def score(self, rows, max_pause=None, **options):
        log = self.production.log
        history = ProjectHistory(self.policy, self.live, self.registry, log, max_pause)
        return self.production.score(self.policy, rows, history=history, **options)

    def try_out(self, rows, **options):
        """Score rows, and take that run out of the log again."""
        decided = self.score(rows, **options)
        self.production.log.runs()[-1].remove()
        return decided

    def assert_as_with_the_whole_past(self, rows, decided):
        expected = self.policy.decide(rows, history=(TABLE, TABLE["fraud"]))
        np.testing.assert_allclose(decided["probability"], expected["probability"], rtol=1e-12)


@pytest.fixture(scope="module")
def of_cards():
    return trained_on(days(0, 70))


@pytest.fixture
def cards(production, of_cards):
    return Cards(production, of_cards)


def test_no_row_counts_twice_and_late_outcomes_are_stored_once(cards, production):
    first, second = days(70, 73).sample(frac=1, random_state=0), days(73, 76)
    for rows in (first, first, days(68, 72)):
        cards.assert_as_with_the_whole_past(rows, cards.score(rows))
    with pytest.raises(UserWarning, match="no outcome after 2026-03-11"):
        cards.score(second)
    for _ in range(2):
        production.monitor(first, repeats="first")
    assert sum(".outcomes-" in file.name for file in production.log.folder.children()) == 1
    cards.assert_as_with_the_whole_past(second, cards.score(second))


def test_a_corrected_file_replaces_the_wrong_one_and_keeps_its_outcomes(cards, production):
    first, second = days(70, 73), days(73, 76)
    cards.score(first.assign(amount=first["amount"] * 2))
    production.monitor(first)
    cards.score(first)
    cards.assert_as_with_the_whole_past(second, cards.try_out(second))
    cards.score(first.assign(amount=first["amount"] * 2))
    cards.live = cards.register(days(0, 73).assign(fraud=TABLE["fraud"].where(DAYS < 70, 0)))
    cards.assert_as_with_the_whole_past(second, cards.score(second))


def test_skipped_days_stop_scoring_until_a_training_table_has_them(cards):
    rows = days(85, 87)
    with pytest.raises(InputError, match=r"no row between 2026-03-11.*`max_pause`"):
        cards.score(rows)
    assert len(cards.try_out(rows, max_pause=30)) == len(rows)
    cards.register(days(0, 85))
    cards.assert_as_with_the_whole_past(rows, cards.score(rows))


def test_a_mistyped_year_fails_its_own_row_and_a_new_card_is_marked(cards, production):
    rows = days(70, 72).reset_index(drop=True)
    rows.loc[3, "paid_at"], rows.loc[5, "card"] = pd.Timestamp("2062-03-12"), "never seen"
    decided = cards.score(rows)
    assert decided.index[decided["status"] != "decided"].tolist() == [3]
    assert decided["history"][5] == "none for this card"
    stored = pd.read_parquet(str(production.log.runs()[0].beside("history.parquet")))
    assert stored["payment"].tolist() == rows["payment"].drop(3).tolist()


def test_a_file_s_offsets_set_the_clock_for_the_policy_and_its_history(cards):
    def in_zone(rows, zone):
        times = rows["paid_at"].dt.tz_localize("Asia/Tokyo").dt.tz_convert(zone)
        return rows.assign(paid_at=times.map(str))

    rows, table = days(70, 72), in_zone(days(0, 70), "Asia/Tokyo")
    plain = cards.try_out(rows)["probability"]
    cards.policy = trained_on(table)
    cards.live = cards.register(table)
    for zone in ("Asia/Tokyo", "UTC"):
        assert cards.score(in_zone(rows, zone))["probability"].equals(plain)


@pytest.mark.filterwarnings("ignore:The history has no outcome")
@pytest.mark.parametrize("factor", [1, 5])
def test_features_that_lacked_overdue_outcomes_are_no_reason_to_retrain(cards, production, factor):
    rows = days(70, 90).eval(f"amount = amount * {factor}")
    cards.score(rows, confirmed=["amount"])  # Or else it would be taken for another unit.
    summary = production.monitor(rows)
    moved = [one["column"] for one in summary["policies"][0]["drift"] if one["drifted"]]
    assert any("known outcomes" in name for name in moved)
    findings = summary["retraining"]["findings"]
    named = [name for one in findings for name in one.get("columns", ())]
    assert not any("known outcomes" in name for name in named)
    assert ("amount" in named) == (factor != 1)
    assert "lacked outcomes that were due" in production.sentences(summary)
