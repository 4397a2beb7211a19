"""Measure tables that are too large to hold, on synthetic payments of 20 columns.

LARGE_ROWS gives the folders' sizes in millions of rows, with commas between them. A million rows
take 80 MB of the temporary folder. LARGE_PARAMS is passed on to `kedro run --params`.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy.special import expit

from benchmarks.measures import run_measures
from bottomline import BayesSearchCV, CostBenefitMatrix

ROWS_PER_FILE, FIRST_DAY, DAYS = 500_000, pd.Timestamp("2024-01-01"), 730
CARDS = 1_000_000
COSTS = CostBenefitMatrix(true_positive=-3, false_positive=-3, false_negative="-amount")
PARAMETERS = """
data: {path: payments, target: fraud, id: payment, time: paid_at, ignore: [card]}
objective: {type: cost_benefit, true_positive: -3, false_positive: -3, false_negative: -amount}
split: {gap: 7D}
search: {n_iter: 6}
"""


def payments(part: int, parts: int) -> tuple[pd.DataFrame, pd.Series]:
    """Return one of a table's parts, in the order of time, and each row's chance of fraud."""
    rng, size = np.random.default_rng(part), ROWS_PER_FILE
    rows = pd.DataFrame(rng.normal(size=(13, size)).astype(np.float32).T).add_prefix("x")
    seconds = (part + np.sort(rng.random(size))) / parts * DAYS * 86_400
    country, channel = rng.zipf(1.4, size) % 60, rng.choice(["shop", "web", "phone"], size)
    rows = rows.assign(
        payment=part * size + np.arange(size),
        paid_at=FIRST_DAY + pd.to_timedelta(seconds.round(), "s"),
        card=rng.integers(0, 10_000 * parts, size),
        country=np.char.add("C", country.astype(str)),
        channel=channel,
        amount=rng.lognormal(3.8, 1.2, size).round(2),
    )
    odds = -6.6 + rows.iloc[:, :4].sum(axis="columns") / 2 + 0.8 * rows["x4"] * rows["x5"]
    odds += np.sin(2 * rows["x6"]) + (channel == "web") * rows["x7"].abs() + np.sin(country) / 2
    chance = expit(odds + 0.3 * np.log(rows["amount"] / 45))
    return rows.assign(fraud=(rng.random(size) < chance).astype(np.int8)), chance


def logins(part: int, parts: int) -> pd.DataFrame:
    """Return one of the parts of a table of events of 8 columns, in the order of time."""
    rng, size = np.random.default_rng([1, part]), ROWS_PER_FILE
    seconds = (part + np.sort(rng.random(size))) / parts * DAYS * 86_400
    card = rng.integers(0, CARDS, size)
    return pd.DataFrame(
        {
            "card": np.char.add("card-", card.astype(str)),
            "at": FIRST_DAY + pd.to_timedelta(seconds.round(), "s"),
            "device": rng.choice(["phone", "laptop", "tablet"], size),
            "result": np.where(rng.random(size) < _carelessness(card) / 2, "failed", "passed"),
            "network": rng.integers(1_000, 9_000, size),
            "minutes": rng.gamma(2, 3, size).round(1),
            "pages": rng.poisson(4, size),
            "distance": rng.lognormal(2, 1, size).round(2),
        }
    )


def _carelessness(card: np.ndarray) -> np.ndarray:
    return (card % 100 / 100) ** 3


def folders(_: Path) -> None:
    """Time `kedro run` from a folder to its report, and watch the memory of every process."""
    for summary in _runs(PARAMETERS, "payments", lambda *part: payments(*part)[0]):
        print(f"On {summary['test']['rows']:,} test rows. {summary['search']['rows_used']}")


def related(_: Path) -> None:
    """Do the same for a related table. The 100,000 rows to decide say nothing by themselves."""
    rng, size = np.random.default_rng(0), 100_000
    card, days = rng.integers(0, CARDS, size), np.sort(rng.uniform(DAYS / 2, DAYS, size))
    rows = pd.DataFrame({"payment": range(size), "card": np.char.add("card-", card.astype(str))})
    rows = rows.assign(
        paid_at=FIRST_DAY + pd.to_timedelta(days, "D").round("s"),
        amount=rng.lognormal(3.8, 1.2, size).round(2),
        fraud=(rng.random(size) < _carelessness(card) / 5).astype(np.int8),
    )
    declared = "related: {logins: {path: logins, on: card, time: at}}"
    parameters = PARAMETERS.replace("payments", "payments.parquet")
    for summary in _runs(parameters.replace("ignore: [card]", declared), "logins", logins, rows):
        print(summary["test"]["related"])


def _runs(parameters: str, table: str, part_of: Any, rows: Any = None) -> Iterator[Any]:
    """Yield the summary of a run for each size of a table. Any other ``rows`` are the payments."""
    tools, params = Path(sys.executable).parent, os.environ.get("LARGE_PARAMS")
    for millions in map(int, os.environ.get("LARGE_ROWS", "20,100").split(",")):
        with TemporaryDirectory() as name:
            subprocess.run([tools / "bottomline", "init", name], check=True, capture_output=True)
            Path(name, "conf/base/parameters.yml").write_text(parameters, encoding="utf-8")
            if rows is not None:
                rows.to_parquet(Path(name, "payments.parquet"))
            (folder := Path(name, table)).mkdir()
            for part in range(parts := millions * 10**6 // ROWS_PER_FILE):
                part_of(part, parts).to_parquet(folder / f"{part:04}.parquet")
            command = [str(tools / "kedro"), "run", *([f"--params={params}"] if params else [])]
            started, peak = time.perf_counter(), _largest_process(command, name)
            summary = json.loads(next(Path(name).glob("data/**/summary.json")).read_bytes())
            print(
                f"{millions} million {table}: {time.perf_counter() - started:.0f} s, and {peak:,} "
                f"MB in the largest process. Savings {summary['test']['savings']:.4f}."
            )
            yield summary


def _largest_process(command: list[str], folder: str) -> int:
    """Run a command, and return the highest peak of memory among its processes, in MB."""
    peak = 0
    with psutil.Popen(command, cwd=folder, stdout=sys.stderr) as run:
        while run.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for one in [run, *run.children(recursive=True)]:
                    status = Path(f"/proc/{one.pid}/status").read_text(encoding="utf-8")
                    peak = max(peak, int(status.partition("VmHWM:")[2].split()[0]))
            time.sleep(0.2)
    assert run.returncode == 0
    return peak * 1024 // 10**6


def against_all_rows(_: Path) -> None:
    """Compare the default sample with every step on all of 5 million rows, on 5 million more."""
    train, test = ([payments(part, 20) for part in range(first, first + 10)] for first in (0, 10))
    (X, _), (rows, chance) = (
        [pd.concat(one, ignore_index=True) for one in zip(*side, strict=True)]
        for side in (train, test)
    )
    del train, test
    y, amounts = X.pop("fraud"), rows["amount"]

    def savings(flags: pd.Series, fraud: pd.Series) -> float:
        cost = min(3 * len(rows), amounts @ fraud)
        return float(1 - np.where(flags, 3, amounts * fraud).sum() / cost)

    print(f"The true probabilities save {savings(chance * amounts > 3, rows['fraud']):.4f}")
    for name, options in {"A sample": {}, "All rows": {"sample_size": np.inf}}.items():
        search = BayesSearchCV(scoring=COSTS, n_iter=6, cv=3, ignore=["payment", "paid_at", "card"])
        started = time.perf_counter()
        search.set_params(random_state=0, **options).fit(X, y)
        seconds, flags = time.perf_counter() - started, search.predict(rows[X.columns])
        print(
            f"{name}: {seconds:.0f} s. Savings {savings(flags, rows['fraud']):.4f}, and "
            f"{savings(flags, chance):.4f} in expectation. {search.rows_used_}"
        )


if __name__ == "__main__":
    run_measures(__doc__, folders, related, against_all_rows)
