"""Two months of the benchmark's lender and shop, through the documented commands."""

import json
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PROGRAM = """
import json, sys
import numpy as np
from scipy import stats
sys.path.insert(0, {root!r})
from benchmarks import cycles

cycles.HISTORY, cycles.DRIFT = 6, 99
world = cycles.WORLDS[{world!r}](0, 560)
months = list(cycles.cycles(world, "monitoring", 2))
best = []
for month in months:
    rows = month.rows
    if "_risk" in rows:
        decisions = np.where(rows["_risk"] < 0.15 / 0.75, "approve", "decline")
    else:
        level = 1 - rows["cost"] / rows["price"]
        decisions = stats.nbinom.ppf(level, 12, 12 / (12 + rows["_mean"]))
    best.append(month._replace(earned=world.earned(rows, decisions)))
gains = [cycles.gain_of(world, one) for one in (months, best)]
print(json.dumps([*gains, months[0].change, [one.advice for one in months]]))
"""


@pytest.mark.parametrize("world", ["lender", "shop"])
def test_a_policy_that_learns_from_its_own_decisions_stays_near_the_best(
    world, preloaded, tmp_path
):
    program = PROGRAM.format(root=str(ROOT), world=world)
    done = subprocess.run(
        [preloaded / "python", "-c", program], cwd=tmp_path, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    gain, best, change, advice = json.loads(done.stdout.splitlines()[-1])
    assert gain > 0.8 * best
    assert (change or 0) > -0.1 * best / 2
    assert "retrain" not in advice
    said = (tmp_path / "commands.log").read_text()
    assert "rows of next_table.parquet" in said
    assert "cannot be compared" not in said
