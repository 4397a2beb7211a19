"""The runs' results as tables and a plot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.runs import Run
from benchmarks.suites import WAYS
from benchmarks.tasks import WITH_COPIES

TIMES = ["cpu", "wall", "batch", "single"]
FIT = ["log_loss", "expected_loss", "excess"]


def collect(runs: Sequence[Run], folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each run's savings and times, and each way's cost by test row.

    A row's cost is a share of its task's cost without a model, averaged over the seeds.
    """
    figures, costs, seeds = [], [], len({run.seed for run in runs})
    for run in runs:
        with np.load(run.file(folder)) as saved:
            times = {name: float(saved[name]) for name in [*TIMES, *FIT]}
            figures.append(run._asdict() | {"savings": 1 - saved["shares"].sum()} | times)
            rows = {"row": saved["rows"], "share": saved["shares"] / seeds}
            costs.append(pd.DataFrame(rows).assign(way=run.way, task=run.task))
    by_row = pd.concat(costs).pivot_table("share", ["task", "row"], "way", aggfunc="sum")
    return pd.DataFrame(figures), by_row


def standard_error(by_row: pd.DataFrame, way: str, other: str) -> float:
    """Return the standard error of the difference between two ways' mean savings.

    The ways are paired row by row, and a row that several seeds test is one observation.
    """
    by_task = (by_row[way] - by_row[other]).drop(WITH_COPIES, errors="ignore").groupby("task")
    return float(np.sqrt((by_task.var() * by_task.size()).sum()) / by_task.ngroups)


def tables(figures: pd.DataFrame, by_row: pd.DataFrame) -> str:
    """Return the savings, the log loss and the times, in Markdown."""
    savings = figures.pivot_table("savings", "way", "task", sort=False)
    losses = figures.pivot_table("log_loss", "way", "task", sort=False)
    counted, first = figures[figures["task"] != WITH_COPIES], savings.index[0]
    means = counted.groupby("way", sort=False)[["savings", *FIT]].mean()
    mean = means["savings"]
    # Each task's mean difference is uncertain by the spread of its seeds.
    by_run = counted.pivot_table("savings", ["task", "seed"], "way")
    behind = by_run.rsub(by_run[first], axis="index").groupby("task")
    over_seeds = np.sqrt((behind.sem() ** 2).sum()) / behind.ngroups
    fit = losses.map("{:.4f}".format).assign(Mean=means["log_loss"].map("{:.4f}".format))
    fit["Calibration error near the boundary"] = means["excess"].map("{:+.4f}".format)
    optimism = (counted["log_loss"] / counted["expected_loss"] - 1).groupby(counted["way"]).mean()
    fit["Above the out-of-fold loss"] = optimism.dropna().map("{:+.2%}".format)
    times = figures.groupby("way", sort=False)[TIMES].mean()
    money = savings.map("{:.3f}".format).assign(Mean=mean.map("{:.4f}".format))
    money["Behind the first"] = [""] + [
        f"{mean[first] - mean[way]:.4f} ± {standard_error(by_row, first, way):.4f}"
        for way in savings.index[1:]
    ]
    money["± over seeds"] = over_seeds.drop(first).map("{:.4f}".format)
    clock = pd.DataFrame(
        {
            "CPU s to fit": times["cpu"].map("{:.1f}".format),
            "Longest fit, s": figures.groupby("way", sort=False)["wall"].max().map("{:.1f}".format),
            "100,000 rows, s": times["batch"].map("{:.1f}".format),
            "One row, ms": (1000 * times["single"]).map("{:.1f}".format),
        }
    )
    shown = [money, fit, clock] if len(losses) else [money, clock.iloc[:, :2]]
    return "\n\n".join(_markdown(table.fillna("")) for table in shown) + "\n"


def plot(figures: pd.DataFrame) -> Figure:
    """Draw mean savings against mean CPU time."""
    means = (
        figures[figures["task"] != WITH_COPIES]
        .groupby("way")[["cpu", "savings"]]
        .mean()
        .sort_values("cpu")
    )
    is_ours = means.index.str.startswith("bottomline")
    ours, peers = means[is_ours], means[~is_ours]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="CPU seconds a task", ylabel="Mean savings")
    axes.plot(ours["cpu"], ours["savings"], "o-", color="#0072b2")
    axes.plot(peers["cpu"], peers["savings"], "o", color="#555555")
    named = [(WAYS[way].title, place, -14) for way, place in peers.iterrows()]
    named += [("Bottomline", place, 8) for _, place in ours.tail(1).iterrows()]
    for title, place, rise in named:
        axes.annotate(title, tuple(place), (0, rise), textcoords="offset points", ha="center")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15, 0.1)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _markdown(table: pd.DataFrame) -> str:
    lines = [["Way", *table.columns], ["---"] * (1 + table.shape[1])]
    lines += [[WAYS[way].title, *cells] for way, cells in table.iterrows()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
