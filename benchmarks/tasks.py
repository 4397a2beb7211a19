"""Public tables with money in them, and how each is split.

Each peer's environment imports this module, so it needs nothing but pandas and scikit-learn.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

COSTS = ["C_TP", "C_FP", "C_FN", "C_TN"]
MAX_TRAINING_ROWS = 25_000


class Task(NamedTuple):
    """Rows with their outcomes as 0 and 1, and what each of the four results would cost.

    ``history`` has the ``time``, ``entities`` and ``gap`` of a task that is split by time.
    """

    features: pd.DataFrame
    outcomes: pd.Series
    costs: pd.DataFrame
    history: dict[str, Any] | None = None

    def split(self, seed: int, most: int = MAX_TRAINING_ROWS) -> tuple["Task", "Task"]:
        """Return the training rows and the test rows."""
        rows = len(self.outcomes)
        if self.history:
            order = np.argsort(self.features[self.history["time"]].to_numpy(), kind="stable")
            return self.take(order[: int(0.7 * rows)]), self.take(order[int(0.7 * rows) :])
        train, test = train_test_split(
            np.arange(rows),
            train_size=min(int(0.6 * rows), most),
            stratify=self.outcomes,
            random_state=seed,
        )
        return self.take(train), self.take(test)

    def take(self, rows: Any) -> "Task":
        """Return the rows at these positions."""
        parts = self.features.iloc[rows], self.outcomes.iloc[rows], self.costs.iloc[rows]
        return Task(*parts, self.history)

    def repeated(self, size: int) -> "Task":
        """Return so many rows, by going through these again and again."""
        rows = self.take(np.arange(size) % len(self.outcomes))
        costs = rows.costs.reset_index(drop=True)
        return make_task(rows.features.reset_index(drop=True), rows.outcomes, **costs)

    def cost_of(self, flags: Any) -> Any:
        """Return what each row costs, given whether it is flagged."""
        tp, fp, fn, tn = self.costs[COSTS].to_numpy().T
        flags = np.asarray(flags, dtype=bool)
        return np.where(self.outcomes, np.where(flags, tp, fn), np.where(flags, fp, tn))

    def cost_without_a_model(self) -> float:
        """Return the cost of flagging all rows or none, whichever is less."""
        return float(min(self.cost_of(True).sum(), self.cost_of(False).sum()))

    def worth_flagging(self, probability: Any) -> Any:
        """Apply the expected-value rule."""
        tp, fp, fn, tn = self.costs[COSTS].to_numpy().T
        chance = np.asarray(probability, dtype=float)
        return chance * tp + (1 - chance) * fp < chance * fn + (1 - chance) * tn


def make_task(features: pd.DataFrame, positive: pd.Series, **costs: Any) -> Task:
    """Put a task together. A cost that is not named is 0."""
    table = pd.DataFrame(dict.fromkeys(COSTS, 0.0) | costs, index=features.index, dtype=float)
    return Task(
        features.reset_index(drop=True),
        positive.astype(int).reset_index(drop=True),
        table.reset_index(drop=True),
    )


def _annuity(yearly_rate: float) -> float:
    monthly = yearly_rate / 12
    return float(monthly / (1 - (1 + monthly) ** -24))


def credit(features: pd.DataFrame, default: pd.Series, line: pd.Series) -> Task:
    """Price loans as Bahnsen, Aouada and Ottersten do (ICMLA 2014)."""
    margin, rate, mean_line = _annuity(0.0479) / _annuity(0.0294) - 1, default.mean(), line.mean()
    refused = margin * line - (1 - rate) * margin * mean_line + 0.75 * rate * mean_line
    return make_task(features, default, C_FN=0.75 * line, C_FP=refused.clip(lower=0))


def _bank(folder: Path) -> Task:
    rows = pd.read_csv(folder / "bank-full.csv.gz", sep=";").query("balance > 0")
    features = rows.drop(columns=["y", "duration", "contact", "day", "month", "campaign", "pdays"])
    missed = (0.25 * 0.02463333 * rows["balance"]).clip(lower=1)
    return make_task(features, rows["y"] == "yes", C_TP=1, C_FP=1, C_FN=missed)


def _taiwan(folder: Path) -> Task:
    rows = pd.read_csv(folder / "taiwan_default.csv.gz").drop(columns="ID")
    default = rows.pop("default_payment_next_month")
    return credit(rows, default, rows["LIMIT_BAL"])


def _gmsc(folder: Path) -> Task:
    rows = pd.read_csv(folder / "give_me_some_credit.csv.gz").drop(columns="id").dropna()
    rows = rows.query("MonthlyIncome > 0 and DebtRatio < 1").copy()
    default, income = rows.pop("SeriousDlqin2yrs"), rows["MonthlyIncome"]
    affordable = income * (1 - rows["DebtRatio"]) / _annuity(0.0479)
    return credit(rows, default, np.minimum(3 * income, affordable).clip(upper=25_000))


def _fraud(folder: Path) -> Task:
    rows = pd.read_csv(folder / "ucsd_fico_2009_fraud.csv.gz").drop(columns=["domain1", "total"])
    fraud = rows.pop("fraud")
    return make_task(rows, fraud, C_FN=rows["amount"], C_FP=0.01 * rows["amount"])


def _tv(folder: Path) -> Task:
    rows = pd.read_csv(folder / "tv_churn.csv.gz")
    features = rows.drop(columns=["id", "target", *COSTS])
    return make_task(features, rows["target"], **rows[COSTS])


def _hmeq(folder: Path) -> Task:
    rows = pd.read_csv(folder / "hmeq_sas_names.csv")
    default = rows.pop("BAD")
    return credit(rows, default, rows["LOAN"])


def _adult(folder: Path) -> Task:
    rows = pd.read_csv(folder / "adult.csv.gz").drop(columns="split")
    earns_more = rows.pop("income").str.startswith(">")
    return make_task(rows, earns_more, C_TP=1, C_FP=1, C_FN=3)


def _heloc(folder: Path) -> Task:
    rows = pd.read_csv(folder / "fico_heloc.csv.gz")
    bad = rows.pop("RiskPerformance") == "Bad"
    return make_task(rows.rename(columns=lambda name: name.replace("/", "_")), bad, C_FP=1, C_FN=2)


def _telco(folder: Path) -> Task:
    rows = pd.read_csv(folder / "telco_churn.csv", na_values=" ").drop(columns="customerID")
    churn, monthly = rows.pop("Churn") == "Yes", rows["MonthlyCharges"]
    return make_task(rows, churn, C_FP=2 * monthly, C_FN=12 * monthly)


def handbook(folder: Path, until: str = "2018-05-21") -> Task:
    """Return the simulated payments before a day."""
    rows = pd.read_csv(folder / "handbook_simulated.csv.gz", parse_dates=["TX_DATETIME"])
    rows, entities = rows[rows["TX_DATETIME"] < until], ["CUSTOMER_ID", "TERMINAL_ID"]
    features = rows[["TX_DATETIME", *entities, "TX_AMOUNT"]]
    task = make_task(features, rows["TX_FRAUD"], C_TP=3, C_FP=3, C_FN=rows["TX_AMOUNT"])
    return task._replace(history={"time": "TX_DATETIME", "entities": entities, "gap": 7})


def _no_shows(folder: Path) -> Task:
    rows = pd.read_csv(folder / "medical_no_shows.csv.gz")
    day, booked = (
        pd.to_datetime(rows.pop(name)).dt.tz_localize(None).dt.normalize()
        for name in ("AppointmentDay", "ScheduledDay")
    )
    missed = rows.pop("No-show") == "Yes"
    features = rows.drop(columns=["AppointmentID", "SMS_received"])
    features = features.assign(AppointmentDay=day, days_ahead=(day - booked).dt.days)
    task = make_task(features, missed, C_TP=1, C_FP=1, C_FN=4)
    return task._replace(history={"time": "AppointmentDay", "entities": ["PatientId"], "gap": 1})


def _reviews(folder: Path) -> Task:
    rows = pd.read_csv(folder / "clothing_reviews.csv.gz").drop(columns="Rating")
    return make_task(rows, rows.pop("Recommended IND") == 0, C_TP=1, C_FP=1, C_FN=5)


TASKS: dict[str, Callable[[Path], Task]] = {
    "bank": _bank,
    "taiwan": _taiwan,
    "gmsc": _gmsc,
    "fraud": _fraud,
    "tv": _tv,
    "hmeq": _hmeq,
}
# No default was chosen on the last three.
FLAT_TASKS = TASKS | {"adult": _adult, "heloc": _heloc, "telco": _telco}
FEATURE_TASKS = {"handbook": handbook, "no_shows": _no_shows, "reviews": _reviews}
# Its rows have near-copies, which reward a model for remembering them. It is in no mean.
WITH_COPIES = "hmeq"
