"""The decisions that explored, as an experiment to train the next policy on."""

from collections.abc import Iterable

import pandas as pd

from bottomline.data.frames import Name
from bottomline.data.treatment import PROPENSITY
from bottomline.deploy.decision_log import CELL, PREFERRED
from bottomline.deploy.next_table import propensities
from bottomline.deploy.outcomes import JoinedRun


def experiment_rows(
    runs: Iterable[JoinedRun], target: Name, treatment: Name | None, ignored: Iterable[Name]
) -> pd.DataFrame:
    """Return the rows of the runs that explored, with their actions, propensities and outcomes.

    An overridden row keeps the action that was drawn, as only that one has these propensities.
    An ``ignored`` column that they lack is left empty, so that the project can train on them.
    """
    tables = []
    for run, lines in runs:
        known = (lines["outcome"] >= 0) & lines["would_show"]
        if PREFERRED not in lines or not run.cell_names or not known.any():
            continue
        lines = lines[known]
        table = run.lines(CELL).loc[lines.index].rename(columns=lambda one: one.removeprefix(CELL))
        table[treatment or "decision"] = lines["decided"]
        table = table.join(propensities(run, lines))
        table[target] = run.labels.decode(lines["value"].to_numpy())
        tables.append(table)
    if not tables:
        return pd.DataFrame({target: []})
    table = pd.concat(tables, ignore_index=True)
    table = table.reindex(columns=[*dict.fromkeys([*table, *ignored])])
    return table.fillna({name: 0.0 for name in table if str(name).startswith(PROPENSITY)})
