"""Which logged decisions have been reported on fully enough to judge by, or to train on.

Outcomes rarely arrive in a random order: defaults close sooner than repayments, and a till lists
only the days with a sale. So the rows that are in cannot stand for those that are not, and a
stretch of time counts only once nearly all of its rows have been reported.
"""

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.data.timing import Timing
from bottomline.errors import InputError

MAX_UNREPORTED = 0.1
# Rows are judged in blocks of time, of which there are MAX_BLOCKS at most.
ROWS_PER_BLOCK, MAX_BLOCKS = 200, 100
# A run of this many rows, none of which has been reported, says nothing of the other runs.
MIN_ROWS_PER_RUN = 50
# Rows of one time may differ in age by this share of the horizon, as a loan is paid out later.
AGE_SLACK = 0.05
# An action has (almost) no rows if it has under HARDLY_ANY of the MIN_EXPECTED or more it should.
HARDLY_ANY, MIN_EXPECTED = 0.05, 20
# Ages are doubted if FAR_FEWER events are within the horizon, or FAR_MORE rows closed, than should.
FAR_FEWER, FAR_MORE = 0.1, 2.0


def are_due(rows: pd.DataFrame, is_reported: Flags, is_hidden: Flags) -> Flags:
    """Mark the rows that the reports have reached. ``rows`` has each one's run and time."""
    runs, moments = rows["run"].to_numpy(), _moments(rows)
    awaited, reported = (np.bincount(runs, one) for one in (~is_hidden, is_reported))
    is_later = moments > moments[is_reported].max(initial=-np.inf)
    # A hidden row waits only for rows of its own run.
    is_later &= np.bincount(runs, is_later & ~is_hidden)[runs] > 0
    is_silent = (awaited >= MIN_ROWS_PER_RUN) & (reported == 0)
    return np.asarray(~(is_later | is_silent[runs]))


def blocks_of(rows: pd.DataFrame, counts: Flags) -> Positions:
    """Cut time into blocks with enough of the rows that count. Rows of one moment stay together."""
    moment = np.unique(_moments(rows), return_inverse=True)[1]
    sizes, total = np.bincount(moment, counts), max(int(counts.sum()), 1)
    count = min(max(total // ROWS_PER_BLOCK, 1), MAX_BLOCKS)
    middles = (sizes.cumsum() - sizes / 2) / total
    return np.asarray((middles * count).astype(np.intp).clip(max=count - 1)[moment])


def are_settled(
    rows: pd.DataFrame, is_reported: Flags, is_hidden: Flags, most: float = MAX_UNREPORTED
) -> Flags:
    """Mark the rows that are due, in blocks of which a share of ``most`` is unreported at most."""
    is_due = are_due(rows, is_reported, is_hidden)
    blocks = blocks_of(rows, awaited := is_due & ~is_hidden)
    lacking, sizes = (np.bincount(blocks, one) for one in (awaited & ~is_reported, awaited))
    return np.asarray(is_due & (lacking <= most * sizes)[blocks])


def are_out_of_date(rows: pd.DataFrame, is_open: Flags, horizon: float) -> Flags:
    """Mark the open rows that are younger than a closed row which began just after them.

    Their ages are from an earlier report. Taken for today's, they would overstate every hazard.
    """
    if not is_open.any() or rows["time"].isna().any():
        return np.zeros(len(rows), dtype=bool)
    closed = rows["age"].mask(is_open).clip(upper=horizon).fillna(0)
    keys = [blocks_of(rows, rows["age"].notna().to_numpy()), rows["time"].to_numpy()]
    oldest = closed.groupby(keys).max()[::-1].groupby(level=0).cummax()
    later = oldest.reindex(pd.MultiIndex.from_arrays(keys)).to_numpy()
    return np.asarray(is_open & (rows["age"].to_numpy() < later - AGE_SLACK * horizon))


def check_ages(timing: Timing | None, codes: Codes, ages: Floats, horizon: float) -> None:
    """Stop if one run's ages are in another unit, or its open rows are reported as closed."""
    if timing is None:
        return
    has_age, is_event, is_past = ~np.isnan(ages), codes == 1, ages > horizon
    in_time = np.sum(is_event & (ages <= horizon))
    if in_time < FAR_FEWER * min(np.sum(is_event & is_past), timing.rate * is_past.sum()) - 1:
        raise InputError(
            f"Nearly all events in the outcomes come after the `horizon` of {horizon:g}, at ages "
            f"such as {np.median(ages[is_event & is_past]):g}. Give `duration` in the unit of the "
            "training table."
        )
    if (codes[has_age] < 0).any() or not has_age.any():
        return
    oldest = ages[has_age].max()
    closed, expected = (codes == 0)[has_age], timing.shown(np.array([oldest]))[0, 0]
    # A list of the closed rows alone is fine, so only a share of all the run's rows counts.
    if closed.sum() >= MIN_EXPECTED and closed.sum() / len(codes) > FAR_MORE * (expected + 0.1):
        raise InputError(
            f"The outcomes have {closed.sum():,} rows that closed without the event by the age of "
            f"{oldest:g}, and no open one, but in training only {expected:.0%} of such rows had "
            "closed by then. Leave the target of an open row empty."
        )


def lacking_actions(decisions: pd.Series, is_present: Flags, min_share: float = 0.0) -> list[str]:
    """Return the actions of which (almost) no row is present, although another's rows are.

    At least a share of ``min_share`` of that other action's rows must be present.
    """
    counts = pd.Series(is_present).groupby(decisions.to_numpy()).agg(["sum", "size"])
    shares = (counts["sum"] / counts["size"])[counts["sum"] >= MIN_EXPECTED]
    if not shares.max() > min_share:
        return []
    expected = shares.max() * counts["size"]
    return [*counts.index[(expected >= MIN_EXPECTED) & (counts["sum"] <= HARDLY_ANY * expected)]]


def _moments(rows: pd.DataFrame) -> Floats:
    """Go by the rows' own times if nearly all have one, and otherwise by their runs."""
    times = rows["time"]
    moments = times.fillna(times.min()) if times.notna().mean() > 0.9 else rows["run"]
    return moments.to_numpy(np.float64)
