"""What scoring runs that explored make possible: measuring a policy, and training the next."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from bottomline.data.frames import Name
from bottomline.data.labels import decode
from bottomline.data.treatment import PROPENSITY, Treatment
from bottomline.deploy.decision_log import CELL, EXPLORED, LoggedRun, by_outcome_code
from bottomline.deploy.outcomes import JoinedRun
from bottomline.evaluation.totals import Figures
from bottomline.objectives.payoffs import select_action
from bottomline.policy.intervals import Clusters


def live_effect(
    lines: pd.DataFrame, run: LoggedRun, clusters: Callable[[pd.DataFrame], Clusters]
) -> Figures | None:
    """Return what a policy's own decisions gained over each constant action, if any were drawn.

    ``lines`` hold weighted money, and ``clusters`` makes the clusters of some of them.
    """
    if EXPLORED + "preferred" not in lines:
        return None
    lines = lines[lines[EXPLORED + "preferred"].notna() & lines["payoff"].notna()]
    if not (weights := lines["weight"].to_numpy()).any():
        return None
    actions, count = lines["action"].to_numpy(), len(run.record["actions"])
    chances, expected, variances = (
        by_outcome_code(lines, EXPLORED + name)[:, :count]
        for name in ("propensity.", "expected.", "variance.")
    )
    treatment = Treatment(actions, chances, select_action(chances, actions))
    scores = treatment.doubly_robust(expected * weights[:, None], lines["payoff"].to_numpy())
    preferred, within = lines[EXPLORED + "preferred"].to_numpy(np.intp), clusters(lines)
    variances = variances * weights[:, None] ** 2 / chances.clip(1e-12)

    def over(action: int) -> Figures:
        differs = treatment.possible[:, action] & (preferred != action)
        gains = differs * (select_action(scores, preferred) - scores[:, action])
        least = np.sqrt(differs @ (select_action(variances, preferred) + variances[:, action]))
        _, low, high = within.interval(gains, least)
        found = {"action": run.record["actions"][action], "gain": float(gains.sum()) + 0.0}
        bounds = [low + 0.0, high + 0.0] if np.isfinite(high - low) else None
        return found | {"gain_interval": bounds, "gain_is_clear": bool(low > 0)}

    drawn = int(lines[EXPLORED + "is_random"].sum())
    return {"rows": len(lines), "explored": drawn, "over": [*map(over, range(count))]}


def experiment_rows(
    runs: Iterable[JoinedRun], target: Name, treatment: Name | None, ignored: Iterable[Name]
) -> pd.DataFrame:
    """Return the rows of the runs that explored, with their actions, propensities and outcomes.

    An ``ignored`` column that they lack is left empty, so that the project can train on them.
    """
    tables = []
    for run, lines in runs:
        if EXPLORED + "preferred" not in lines or not (known := lines["outcome"] >= 0).any():
            continue
        lines, actions = lines[known], run.record["actions"]
        table = run.lines(CELL).loc[lines.index].rename(columns=lambda one: one.removeprefix(CELL))
        table[treatment or "decision"] = lines["decision"]
        for code, action in enumerate(actions):
            table[f"{PROPENSITY}{action}"] = lines[f"{EXPLORED}propensity.{code}"]
        outcomes = run.labels.outcomes
        table[target] = (
            decode(lines["outcome"].to_numpy(), outcomes) if outcomes else lines["value"]
        )
        tables.append(table)
    if not tables:
        return pd.DataFrame({target: []})
    table = pd.concat(tables, ignore_index=True)
    table = table.reindex(columns=[*dict.fromkeys([*table, *ignored])])
    return table.fillna({name: 0.0 for name in table if str(name).startswith(PROPENSITY)})
