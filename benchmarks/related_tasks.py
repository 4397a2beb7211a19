"""The tasks whose signal lies in related tables. Featuretools' environment imports this too."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class RelatedTask(NamedTuple):
    """Decisions with their outcomes, and the tables that ``related`` declares.

    An action costs 1, and a ``miss`` costs more. The rows from ``first_test`` on are the test.
    """

    X: pd.DataFrame
    y: pd.Series
    time: str
    tables: dict[str, pd.DataFrame]
    related: dict[str, dict[str, Any]]
    miss: float
    first_test: str
    gap_days: int

    def split(self) -> tuple[pd.Series, pd.Series]:
        """Mark the training rows and the test rows."""
        start, times = pd.Timestamp(self.first_test), self.X[self.time]
        return times < start - pd.Timedelta(days=self.gap_days), times >= start

    def savings(self, flagged: Any) -> float:
        """Score the test rows' decisions against the cheaper of flagging all and none."""
        y = self.y[self.split()[1]].to_numpy()
        cost = np.where(flagged, 1.0, self.miss * y).sum()
        return float(1 - cost / min(len(y), self.miss * y.sum()))


def _read(folder: Path, name: str, *dates: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{name}.csv.gz", parse_dates=[*dates], low_memory=False)


def coupons(data: Path) -> RelatedTask:
    """Which households redeem a campaign's coupons."""
    folder = data / "complete_journey"
    rows = _read(folder, "task_redeem", "start_date", "end_date")
    rows = rows[(rows["start_date"] >= "2017-02-01") & (rows["end_date"] <= "2018-01-15")]
    rows = rows.assign(days=(rows["end_date"] - rows["start_date"]).dt.days).reset_index(drop=True)
    tables = {
        "transactions": _read(folder, "transactions", "transaction_timestamp").drop(columns="week"),
        "redemptions": _read(folder, "coupon_redemptions", "redemption_date"),
        "demographics": _read(folder, "demographics"),
        "products": _read(folder, "products")[["product_id", "department", "brand"]],
    }
    related = {
        "transactions": {"on": "household_id", "time": "transaction_timestamp"},
        "redemptions": {"on": "household_id", "time": "redemption_date"},
        "demographics": {"on": "household_id"},
        "products": {"on": "product_id", "parent": "transactions"},
    }
    X = rows[["household_id", "start_date", "campaign_type", "days"]]
    return RelatedTask(X, rows["redeemed"], "start_date", tables, related, 6, "2017-10-01", 0)


def repurchase(data: Path) -> RelatedTask:
    """Which customers of a shop buy in the next four weeks."""
    rows = _read(data / "online_retail", "task_repurchase", "date")
    lines = _read(data / "online_retail", "lines", "InvoiceDate").drop(columns="Description")
    tables = {"lines": lines.dropna(subset="CustomerID").astype({"CustomerID": int})}
    related = {"lines": {"on": "CustomerID", "time": "InvoiceDate"}}
    X = rows[["CustomerID", "date"]]
    return RelatedTask(X, rows["buys_28d"], "date", tables, related, 2.5, "2011-09-01", 28)


def podium(data: Path) -> RelatedTask:
    """Which drivers qualify among the first three."""
    rows, names = (
        _read(data / "f1", "task_top3", "date"),
        ("results", "qualifying", "driver_standings"),
    )
    tables = {name: _read(data / "f1", name, "date").iloc[:, 1:] for name in names}
    tables["drivers"] = _read(data / "f1", "drivers", "dob")[["driverId", "dob", "nationality"]]
    related = {name: {"on": "driverId", "time": "date"} for name in names}
    related["drivers"] = {"on": "driverId"}
    X = rows[["driverId", "date"]]
    return RelatedTask(X, rows["top3"], "date", tables, related, 4, "2010-01-01", 30)


def own_times(data: Path) -> RelatedTask:
    """Draw 2,000 of the shop's decisions, and move them so that each has a time of its own."""
    task = repurchase(data)
    rows = np.sort(np.random.default_rng(0).choice(len(task.X), 2_000, replace=False))
    X = task.X.iloc[rows].reset_index(drop=True)
    X["date"] -= pd.to_timedelta(np.arange(len(X)), unit="min")
    return task._replace(X=X, y=task.y.iloc[rows].reset_index(drop=True))


TASKS: dict[str, Callable[[Path], RelatedTask]] = {
    task.__name__: task for task in (coupons, repurchase, podium, own_times)
}
