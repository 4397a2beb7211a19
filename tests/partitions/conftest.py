import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@pytest.fixture(scope="session")
def many():
    """Payments with a rare fraud, large amounts, and the true probability of each."""

    def make(rows=24_000, seed=0, start="2025-01-01"):
        rng = np.random.default_rng(seed)
        minutes = pd.to_timedelta(np.sort(rng.integers(0, 150 * 1440, rows)), "min")
        table = pd.DataFrame(
            {
                "at": pd.Timestamp(start) + minutes,
                "card": rng.integers(0, 400, rows),
                "shop": rng.choice(["fuel", "games", "food"], rows),
                "risk": rng.normal(size=rows),
                "amount": rng.lognormal(3.5, 1, rows).round(2),
            }
        )
        chance = expit(-5 + 2 * table["risk"] + (table["shop"] == "games"))
        return table.assign(fraud=(rng.random(rows) < chance).astype(int)), chance

    return make
