"""Late outcomes are joined to the decisions that were taken."""

import pandas as pd
import pytest

from bottomline import InputError


def test_each_decision_earns_by_the_policy_that_took_it(production, policy, cautious, month, paid):
    february, march = month(2), month(3)
    first, second = production.score(policy, february), production.score(cautious, march, "second")
    production.score(cautious, february, "second", with_outcomes=True)  # Nobody acted on these.
    outcomes = pd.concat([february, march[:1000], february[:5], month(4, 7)])
    summary = production.monitor(outcomes.sample(frac=1, random_state=0))

    earned = [paid(first, february).sum(), paid(second, march, 20)[:1000].sum()]
    expected = first["expected_payoff"].sum() + second["expected_payoff"][:1000].sum()
    total = summary["total"]
    assert total["payoff"] == pytest.approx(sum(earned)) == production.table["payoff"].sum()
    for parts in ("policies", "runs"):
        assert [one["payoff"] for one in summary[parts]] == pytest.approx(earned)
    assert total["payoff"] == pytest.approx(sum(one["payoff"] or 0 for one in summary["periods"]))
    assert total["expected_payoff"] == pytest.approx(expected)
    assert (total["known"], total["unknown"]) == (2500, 500)
    assert summary["left_out"] == {"repeated_decisions": 1500, "outcomes_without_decision": 7}
    assert summary["period_names"][0] == "Week of 2025-01-27"


def test_a_later_policy_does_not_displace_the_decisions_on_its_own_training_rows(
    production, policy, train, month, paid
):
    first = production.score(policy, rows := month(2))
    production.score(train(pd.concat([month(1), rows], ignore_index=True), 20), rows, "second")
    summary = production.monitor(rows, live="second")
    assert summary["total"]["payoff"] == pytest.approx(paid(first, rows).sum())
    assert (summary["retraining"]["policy"], summary["retraining"]["live"]) == ("first", "second")


def test_a_file_that_is_scored_again_counts_once(production, policy, cautious, month, paid):
    first = production.score(policy, rows := month(2))
    production.score(policy, rows[:100])
    production.score(cautious, rows, "second", live=False)
    assert production.monitor(rows)["total"]["payoff"] == pytest.approx(paid(first, rows).sum())


def test_two_different_decisions_for_a_row_need_a_choice(production, policy, month, paid):
    rows = month(2)
    first, second = (production.score(policy, rows, budget=budget) for budget in (5, 50))
    last = production.log.runs()[-1].name
    with pytest.raises(InputError, match=f"2 different decisions.* {last} .*`ignore_runs`"):
        production.monitor(rows)
    for options, decided in [
        ({"repeats": "first"}, first),
        ({"repeats": "last"}, second),
        ({"ignore_runs": [last]}, first),
    ]:
        total = production.monitor(rows, **options)["total"]
        assert (total["known"], total["payoff"]) == (1500, pytest.approx(paid(decided, rows).sum()))


def test_an_id_that_comes_back_needs_its_time_or_its_run(production, policy, month, paid):
    february, monitor = month(2), production.monitor
    march, april, may = (month(number).assign(key=february["key"]) for number in (3, 4, 5))
    first, second = (paid(production.score(policy, one), one).sum() for one in (february, march))
    runs = [production.log.runs()[0].name]
    with pytest.raises(InputError, match=r"2 different decisions.* 'at' .* `runs`"):
        monitor(february)
    both = monitor(pd.concat([february, march]), "at")
    assert both["total"]["payoff"] == pytest.approx(first + second)
    assert monitor(february, runs=runs)["total"]["payoff"] == pytest.approx(first)
    some = monitor(pd.concat([february, april, may]), "at", runs=runs)
    assert some["total"]["payoff"] == pytest.approx(first)
    assert some["left_out"]["outcomes_without_decision"] == 3000
    days = february.assign(at=february["at"].dt.strftime("%Y-%m-%d"))
    assert monitor(days, "at", runs=runs)["total"]["payoff"] == pytest.approx(first)
    with pytest.raises(InputError, match=r"No outcome belongs.* 'at' is as it was scored"):
        monitor(april, "at", runs=runs)
    with pytest.raises(InputError, match="`day_first`"):
        monitor(february.assign(at="01/02/2025"), "at")
    assert monitor(february, repeats="all")["total"]["known"] == 3000


def test_outcomes_that_cannot_be_joined_say_why(production, policy, month):
    rows = month(2, 100)
    with pytest.raises(InputError, match="No decision has been logged"):
        production.join(rows)
    production.score(policy, rows)
    for outcomes, message in [
        (rows.assign(key="x" + rows["key"]), "No outcome belongs .* 'x200000'"),
        (rows.replace({"fraud": "chargeback"}), "holds 'chargeback', which is none of"),
        (pd.concat([rows, rows.assign(status="ok")]), "more than one outcome"),
        (rows.assign(key=rows["key"][1:]), "row 0 has an outcome but no 'key'"),
        (rows.assign(status=None), "holds no outcome yet"),
    ]:
        with pytest.raises(InputError, match=message):
            production.join(outcomes)
    with pytest.raises(InputError, match=r"`runs` names 'old\.csv', which is no scoring run"):
        production.join(rows, runs=["old.csv"])
    with pytest.raises(InputError, match="leaves no scoring run"):
        production.join(rows, ignore_runs=["new.csv"])
