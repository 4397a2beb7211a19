"""Example tables that need no file."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_breast_cancer


class Example(NamedTuple):
    """How to make a table, and what to call it wherever it is shown."""

    make: Callable[[], pd.DataFrame]
    source: str


def breast_cancer() -> pd.DataFrame:
    """Return the Wisconsin diagnostic data that scikit-learn ships, with named labels."""
    bundle = load_breast_cancer(as_frame=True)
    return bundle.data.assign(diagnosis=bundle.target_names[bundle.target])


def synthetic_transactions(rows: int = 20_000, seed: int = 0) -> pd.DataFrame:
    """Generate card payments, a few percent of them fraud. No row describes anything real."""
    rng = np.random.default_rng(seed)
    shops = pd.Series(
        {"groceries": -1.0, "fuel": -0.3, "clothes": 0.0, "travel": 0.6, "games": 1.1}
    )
    shop = rng.choice(shops.index, rows, p=[0.35, 0.2, 0.2, 0.1, 0.15])
    amount = np.round(rng.lognormal(3.6 + 1.4 * (shop == "travel"), 1.0), 2)
    hour = np.round(rng.normal(14, 5, rows)).astype(int) % 24
    online, abroad = rng.random(rows) < 0.4, rng.random(rows) < 0.08
    account_days = np.round(rng.exponential(700, rows))
    payments_today = rng.poisson(1.5, rows)
    risk = (
        -6.4
        + shops[shop].to_numpy()
        + 0.5 * (np.log1p(amount) - 3.6)
        + 1.5 * (hour < 6)
        + 1.2 * online
        + abroad * (1.0 + 1.5 * online)
        + 2.5 * np.exp(-account_days / 90)
        + 0.45 * payments_today
    )
    return pd.DataFrame(
        {
            "transaction": [f"synthetic-{number:05}" for number in range(rows)],
            "amount": amount,
            "shop": shop,
            "channel": np.where(online, "online", "in person"),
            "abroad": abroad,
            "hour": hour,
            "account_days": np.where(rng.random(rows) < 0.05, np.nan, account_days),
            "payments_today": payments_today,
            "fraud": (rng.random(rows) < expit(risk)).astype(int),
        }
    )


def synthetic_payments(rows: int = 40_000, seed: int = 0, days: int = 120) -> pd.DataFrame:
    """Generate payments by cards at terminals, in the order of time. None is real.

    A stolen card makes a burst of large payments, and a hacked terminal stays so for three weeks.
    """
    rng = np.random.default_rng(seed)
    cards, terminals = max(rows // 50, 2), max(rows // 100, 2)
    card, terminal = rng.integers(cards, size=rows), rng.integers(terminals, size=rows)
    day, online = rng.uniform(0, days, rows), rng.random(rows) < 0.4
    stolen, thefts = rng.random(rows) < 0.015, max(rows // 200, 1)
    theft = rng.integers(thefts, size=rows)
    card = np.where(stolen, rng.integers(cards, size=thefts)[theft], card)
    day = np.where(stolen, rng.uniform(0, days - 2, thefts)[theft] + 2 * rng.random(rows), day)
    since_hack = day - rng.uniform(-21, 6 * days, terminals)[terminal]
    hacked = (since_hack > 0) & (since_hack < 21) & (rng.random(rows) < 0.6)
    usual = rng.normal(3.8, 0.4, cards)[card]
    table = pd.DataFrame(
        {
            "paid_at": pd.Timestamp("2026-01-01") + pd.to_timedelta(np.round(day * 86_400), "s"),
            "card": np.char.add("card-", card.astype(str)),
            "terminal": np.char.add("terminal-", terminal.astype(str)),
            "amount": np.round(rng.lognormal(usual + 1.0 * stolen, 0.5), 2),
            "channel": np.where(
                online | (stolen & (rng.random(rows) < 0.5)), "online", "in person"
            ),
            "fraud": (stolen | hacked | (rng.random(rows) < 0.002)).astype(int),
        }
    ).sort_values("paid_at", kind="stable", ignore_index=True)
    table.insert(0, "payment", [f"synthetic-{number:05}" for number in range(rows)])
    return table


def synthetic_stock(days: int = 360, seed: int = 0, shops: int = 8) -> pd.DataFrame:
    """Generate each day's demand for fresh products in some shops. None of it is real.

    Each item's popularity wanders from week to week, and a promotion makes demand less certain.
    """
    rng = np.random.default_rng(seed)
    products = pd.DataFrame(
        {"product": ["bread", "croissant", "salad", "sushi", "cake"], "usual": [40, 25, 10, 6, 3]}
    ).assign(price=[3.0, 1.8, 6.0, 9.0, 14.0], cost=[0.4, 0.2, 3.0, 7.0, 3.0], pack=[6, 4, 2, 1, 1])
    items = pd.DataFrame({"shop": [f"shop {number + 1}" for number in range(shops)]})
    items = items.merge(products, how="cross")
    dates = pd.DataFrame({"day": pd.date_range("2025-12-25", periods=days + 7)})
    table = dates.assign(rain=rng.random(days + 7) < 0.3).merge(items, how="cross")
    steps = rng.normal(0, 0.06, (days + 7, len(items)))
    wander = np.array([*accumulate(steps, lambda level, step: 0.97 * level + step)])
    popularity = np.exp(wander + rng.normal(0, 0.3, len(items))).ravel()
    promotion, weekend = rng.random(len(table)) < 0.1, table["day"].dt.day_of_week >= 5
    mean = table.pop("usual") * popularity * (1 + 0.5 * weekend) * (1 - 0.2 * table["rain"])
    noise = rng.lognormal(0.5 * promotion, 0.15 + 0.25 * promotion)
    demand = pd.Series(rng.poisson(mean * noise))
    table = table.assign(item=table["shop"] + " " + table["product"], promotion=promotion)
    table["on_hand"] = rng.poisson(table["pack"])
    table = table.assign(last_week=demand.shift(7 * len(items)), demand=demand)
    table = table.dropna().reset_index(drop=True)
    table.insert(0, "order", [f"synthetic-{number:05}" for number in range(len(table))])
    return table


def synthetic_offers(rows: int = 40_000, seed: int = 0) -> pd.DataFrame:
    """Generate a randomized test of two offers to subscribers. None of it is real.

    A discount keeps those who find the price high. A call keeps those who have had faults, but
    reminds some who never use the service to cancel. Those are the likeliest to leave of all.
    Since the test, some have asked not to be called.
    """
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "customer": [f"synthetic-{seed}-{number:05}" for number in range(rows)],
            "plan": rng.choice(["basic", "family", "premium"], rows, p=[0.5, 0.3, 0.2]),
            "months": rng.geometric(1 / 24, rows),
            "hours_a_week": np.round(rng.gamma(2, 3, rows) * (rng.random(rows) > 0.2), 1),
            "faults": rng.poisson(0.5, rows),
            "price_rise": rng.choice([0, 5, 15], rows, p=[0.5, 0.25, 0.25]),
        }
    )
    usual = table["plan"].map({"basic": 120, "family": 240, "premium": 360})
    table["value"] = np.round(usual * rng.lognormal(0, 0.2, rows), 2)
    is_idle, faults = table["hours_a_week"] == 0, table["faults"].clip(upper=2)
    risk = -1.9 + 2.2 * is_idle + 0.5 * faults + 0.07 * table["price_rise"] - table["months"] / 60
    offer = rng.choice(["none", "discount", "call"], rows)
    risk -= (offer == "discount") * ~is_idle * 0.11 * table["price_rise"]
    risk -= (offer == "call") * np.where(is_idle, -0.5, 0.8 * faults)
    churned = (rng.random(rows) < expit(risk)).astype(int)
    table["may_call"] = np.where(rng.random(rows) < 0.1, "no", "yes")
    table["team"] = rng.choice(["north", "south", "west"], rows)
    return table.assign(offer=offer, churned=churned)


def synthetic_credit(rows: int = 20_000, seed: int = 0) -> pd.DataFrame:
    """Generate applications for loans, all of which were granted. None of it is real.

    Neither sex nor age causes a default. Part-time work raises the risk a little and is far more
    common among women, so the weekly hours are a proxy for sex.
    """
    rng = np.random.default_rng(seed)
    is_woman, age = rng.random(rows) < 0.48, np.round(19 + 56 * rng.beta(1.8, 2.6, rows))
    is_part_time = rng.random(rows) < np.where(is_woman, 0.7, 0.08)
    table = pd.DataFrame(
        {
            "application": [f"synthetic-{seed}-{number:05}" for number in range(rows)],
            "sex": np.where(is_woman, "female", "male"),
            "age": age,
            "income": np.round(rng.lognormal(10.6, 0.45, rows), -2),
            "weekly_hours": np.round(rng.normal(np.where(is_part_time, 20, 39), 3)),
            "years_of_credit": np.floor((age - 18) * rng.beta(2, 2, rows)),
            "delinquencies": rng.poisson(rng.gamma(0.7, 0.8, rows)),
            "utilization": np.round(rng.beta(1.5, 2.5, rows), 2),
            "housing": rng.choice(["rent", "mortgage", "own"], rows, p=[0.45, 0.4, 0.15]),
            "amount": np.round(rng.lognormal(8.6, 0.9, rows).clip(300, 50_000), -2),
        }
    )
    risk = -3.4 + 0.6 * table["delinquencies"].clip(upper=4) + 3 * table["utilization"] ** 2
    risk += 0.45 * is_part_time + 0.3 * (table["housing"] == "rent") - table["years_of_credit"] / 80
    risk += 0.3 * np.log(table["amount"] / 5_000) - 0.9 * np.log(table["income"] / 40_000)
    return table.assign(defaulted=(rng.random(rows) < expit(risk)).astype(int))


def synthetic_shop(customers: int = 3_000, seed: int = 0) -> dict[str, pd.DataFrame]:
    """Generate a shop's tables, and whether each month's members cancel. None of it is real.

    A member orders less for some weeks before cancelling, and often complains of a late delivery.
    Those who buy groceries stay longer. The newsletters have nothing to do with it.
    """
    rng, start, days = np.random.default_rng(seed), pd.Timestamp("2025-01-01"), 570
    ids = np.char.add("member-", np.arange(customers).astype(str))
    plan = rng.choice(["monthly", "yearly"], customers, p=[0.6, 0.4])
    taste, rate = rng.beta(1, 1.5, customers), rng.gamma(4, 1 / 32, customers)
    leaves = 120 + rng.exponential(420 * (0.5 + 2 * taste) * np.where(plan == "yearly", 2, 1))

    def events(counts: Any, time: str) -> tuple[pd.DataFrame, Any, Any]:
        member = np.repeat(np.arange(customers), rng.poisson(counts))
        day = rng.uniform(0, days, len(member))
        moments = start + pd.to_timedelta(np.round(day * 86_400), "s")
        return pd.DataFrame({"member": ids[member], time: moments}), member, leaves[member] - day

    def kept(table: pd.DataFrame, chances: Any) -> pd.DataFrame:
        rows = table[rng.random(len(table)) < chances]
        return rows.sort_values(table.columns[1], kind="stable", ignore_index=True)

    products = pd.DataFrame({"product": np.arange(100, 160)})
    products["department"] = np.repeat(["groceries", "clothes", "toys"], 20)
    orders, member, left = events(rate * days, "placed_at")
    is_grocery = rng.random(len(orders)) < taste[member]
    orders["product"] = np.where(
        is_grocery, *rng.integers([[100], [120]], [[120], [160]], (2, len(orders)))
    )
    orders["amount"] = np.round(rng.lognormal(3.4, 0.6, len(orders)), 2)
    orders = kept(orders, np.select([left < 0, left < 70], [0, 0.3], 1))
    tickets, _, left = events(np.full(customers, days / 30), "opened_at")
    is_late = rng.random(len(tickets)) < np.where(left < 50, 0.7, 0.2)
    tickets["topic"] = np.where(is_late, "late delivery", rng.choice(["bill", "return"], len(left)))
    tickets = kept(tickets, np.select([left < 0, left < 50], [0, 0.8], 0.12))
    newsletters = kept(events(np.full(customers, days / 60), "sent_at")[0], 1)
    months = pd.DataFrame({"month": pd.date_range("2025-05-01", "2026-06-01", freq="MS")})
    members = pd.DataFrame({"member": ids, "plan": plan})
    rows = months.merge(
        members.assign(value=np.round(rng.lognormal(4.6, 0.4, customers), 2), leaves=leaves),
        "cross",
    )
    left = rows.pop("leaves") - (rows["month"] - start).dt.days
    rows = rows.drop(columns="plan").assign(cancelled=(left < 28).astype(int))[left >= 0]
    tables = {"members": members, "orders": orders, "products": products, "tickets": tickets}
    return {"months": rows.reset_index(drop=True), **tables, "newsletters": newsletters}


def _of_shop(name: str) -> Example:
    return Example(lambda: synthetic_shop()[name], f"a synthetic shop's {name}")


EXAMPLES = {
    "breast_cancer": Example(breast_cancer, "scikit-learn's breast cancer data"),
    "synthetic_credit": Example(synthetic_credit, "synthetic loan applications"),
    "synthetic_fraud": Example(synthetic_transactions, "synthetic transactions"),
    "synthetic_offers": Example(synthetic_offers, "a synthetic test of offers"),
    "synthetic_payments": Example(synthetic_payments, "synthetic payments"),
    "synthetic_stock": Example(synthetic_stock, "synthetic demand"),
} | {
    f"shop_{name}": _of_shop(name)
    for name in ("months", "members", "orders", "products", "tickets", "newsletters")
}
