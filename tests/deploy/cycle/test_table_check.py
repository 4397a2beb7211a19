"""A training table is held against the decision log."""

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError
from bottomline.deploy.candidates import Contenders
from bottomline.report.deployment import Deployment

COLUMNS = ["key", "day", "risk", "amount"]


def labelled(rows):
    return rows[COLUMNS].assign(bad=rows["_bad"])


@pytest.mark.parametrize(
    ("kind", "data", "change"),
    [
        ("undeclared", {}, lambda old, new: new),
        ("hidden", {}, lambda old, new: new),
        ("undeclared", {}, lambda old, new: pd.concat([old, new])),
        ("undeclared", {}, lambda old, new: pd.concat([old, new[::8]])),
        ("undeclared", {}, lambda old, new: pd.concat([old, new]).round({"risk": 1})),
        ("undeclared", {}, lambda old, new: new.assign(key=range(len(new)))),
        ("undeclared", {"id": None}, lambda old, new: pd.concat([old, new]).drop(columns="key")),
        ("undeclared", {"id": None, "time": None}, lambda old, new: new[["risk", "amount", "bad"]]),
    ],
)
def test_approved_rows_alone_stop_the_run(kind, data, change, desk_of, applicants, approved):
    loans = approved(desk := desk_of(kind), applicants(12))
    table = change(desk.table[-2000:], labelled(loans))
    with pytest.raises(InputError, match=r"only 0 of .* 'decline'.*next_table\.parquet") as error:
        desk.set(data=data).split(table)
    assert ("`objective.hides_outcome`" in str(error.value)) == (kind == "undeclared")
    desk.set(monitoring={"ignore_runs": desk.log.runs()[0].name}).split(table)


def test_small_runs_show_it_together(desk_of, applicants, approved):
    desk, rows = desk_of("undeclared"), applicants(12, 160)
    loans = pd.concat([approved(desk, rows[start : start + 20]) for start in range(0, 160, 20)])
    with pytest.raises(InputError, match="that got 'decline'"):
        desk.split(pd.concat([desk.table[-1000:], labelled(loans)]))


def test_declined_rows_that_are_labelled_good_stop_the_run(desk_of, applicants, approved):
    loans = approved(desk := desk_of("undeclared"), rows := applicants(12, shift=0.5))
    with pytest.raises(InputError, match=r"got 'decline' have the same 'bad'.*hides_outcome"):
        desk.split(labelled(rows).assign(bad=rows["_bad"] * rows.index.isin(loans.index)))


def test_ordinary_retraining_goes_on(desk_of, applicants, approved):
    desk, rows = desk_of("undeclared"), applicants(12)
    old, loans = desk.table[-2000:], approved(desk, rows)
    desk.split(old)
    desk.split(pd.concat([old, labelled(rows)]))
    desk.split(pd.concat([old, labelled(rows).sample(frac=0.2, random_state=0)]))
    # Those who were approved happen to be the earlier customers.
    desk.split(old[: len(loans)].assign(key=loans["key"].to_numpy()))


@pytest.mark.parametrize("id", ["key", None])
def test_sales_that_the_logged_orders_capped_stop_the_run(id, desk_of, days, sold):
    desk = desk_of("shop")
    rows = sold(desk, days(1, 400))
    new, old = rows[["key", "day", "usual", "stock", "sales"]], desk.table
    table = pd.concat([old, new]).drop(columns=[] if id else ["key"])
    desk.set(data={"id": id})
    with pytest.raises(InputError, match=r"equals the order.*next_table.*`data.censored`"):
        desk.split(table)
    desk.split(table.assign(sales=np.append(old["sales"], rows["_demand"])))
    desk.set(data={"censored": "gone"})
    with pytest.raises(InputError, match=r"`data.censored` misses"):
        desk.split(table.assign(gone=False))
    desk.split(table.assign(gone=[False] * len(old) + list(rows["_demand"] >= rows["_order"])))


def test_no_candidate_is_compared_on_approved_rows_alone(desk_of, applicants, approved):
    loans = approved(desk := desk_of("undeclared"), rows := applicants(12))
    policy = desk.policy
    shares = dict(zip(policy.problem.actions, policy.rule.shares, strict=True))
    contenders = Contenders("new", "old", live_policy=policy, live_shares=shares)

    def compared(some):
        tested = some[COLUMNS], some["_bad"], None
        return contenders.compare(
            policy, tested, None, tested, np.ones(len(some), bool), Deployment()
        )[0]

    assert compared(rows)["comparison"]["rows"] == len(rows)
    assert "gives 'decline' to" in compared(pd.concat([loans, rows[:100]]))["not_compared"]


def test_declined_rows_with_an_age_stop_the_run(desk_of, applicants, approved, book):
    loans = approved(desk := desk_of("open"), rows := applicants(12))
    new = rows[COLUMNS].merge(book(loans, 14), "left")
    desk.split(pd.concat([desk.table, new], ignore_index=True))
    with pytest.raises(InputError, match=r"got 'decline' have a 'months'.*Leave it empty"):
        desk.split(pd.concat([desk.table, new.fillna({"months": 2})], ignore_index=True))


def test_rows_that_never_close_stop_the_run_without_a_log(desk_of):
    table = (desk := desk_of("open")).table.copy()
    declined = table["risk"] > 1
    table.loc[declined, "bad"] = np.nan
    table.loc[declined, "months"] = 13 - table["day"].dt.month
    with pytest.raises(InputError, match="If an action hid their outcomes"):
        desk.split(table)
