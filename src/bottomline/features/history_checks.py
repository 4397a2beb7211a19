"""Whether a history is complete enough for the rows that are to be decided."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from bottomline.data.frames import name_rows
from bottomline.errors import InputError, RowError
from bottomline.features.clock import DAY
from bottomline.features.event_index import Contents, EventIndex, filled_columns, periods_of
from bottomline.features.history import HistoryFeatures
from bottomline.features.windows import ENTITY, NULL, OUTCOME, TIME, Events

# MANY values, all of them missing, unknown or alike, are no accident.
MANY, FEW = 20, 3
# A history is refused if it knows less than this share of the entities that it usually would,
# and that is less likely than LEVEL.
SHARE_OF_USUAL, LEVEL = 0.1, 1e-4
# Outcomes that are all zero are refused if training suggests OTHERS_EXPECTED others among them.
OTHERS_EXPECTED = 100


class HistoryCheck:
    """Stops if the history lacks rows or values that some asked events need."""

    def __init__(self, spec: HistoryFeatures, stored: Sequence[EventIndex]) -> None:
        self._spec, self._stored = spec, stored
        self._contents = Contents.joined([one.contents(spec) for one in stored]) if stored else None
        self._periods: dict[int, Events] = {}
        self._is_filled = not self._contents or bool(self._contents.filled.all())

    def overdue(
        self,
        asked: Events,
        around: Sequence[Events],
        max_pause: float,
        rows: Callable[[], pd.Index] | None,
    ) -> Any:
        """Check, and mark the events for which outcomes are overdue. If none is, return False.

        ``around`` has the stored events that they see. Events without ``rows`` are no batch.
        """
        spec, (span, pause) = self._spec, self.check_pauses(asked, max_pause, rows)
        if self._contents and self._contents.size >= MANY:
            if not self._is_filled:
                self._check_filled(asked, self._contents)
            for place, name in enumerate(spec.entities if rows else (), ENTITY):
                self._check_known(pd.unique(asked[:, place]), around, place, name)
        if spec.gap is None:
            return False
        if self._contents:
            self._check_outcomes(self._contents)
        return self._overdue(asked, span, pause)

    def check_pauses(
        self, asked: Events, max_pause: float, rows: Callable[[], pd.Index] | None
    ) -> tuple[tuple[int, ...], int]:
        """Check only that no period is missing. Return the events' span and the pause, in ticks."""
        times, pause = asked[:, TIME], self._spec.ticks(max_pause)
        span = (int(times.min()), int(times.max())) if times[1:].size else (int(times[0]),) * 2
        self._check_pauses(times, span, pause, rows or (lambda: pd.RangeIndex(len(times))))
        return span, pause

    def _check_pauses(
        self, times: Events, span: tuple[int, ...], pause: int, rows: Callable[[], pd.Index]
    ) -> None:
        """Refuse the rows that look back over a time of which the history has nothing."""
        spec = self._spec
        reach, earliest = max(spec.ticks(spec.lookback), pause + 1), spec.ticks(spec.start)
        if pause not in self._periods:
            parts = [one.periods(pause) for one in self._stored]
            self._periods[pause] = periods_of(parts, pause) if parts else np.zeros((2, 0), np.int64)
        if (stored := self._periods[pause]).size:
            first, last = stored[:, -1].tolist()
            is_within = first <= span[0] and span[1] <= last + pause
            if is_within and first - pause <= max(span[0] - reach, earliest):
                return
        starts, ends = periods_of([np.array([times, times]), stored], pause)
        own, needed = starts.searchsorted(times, "right") - 1, np.maximum(times - reach, earliest)
        if not (lacking := starts[own] - pause > needed).any():
            return
        first = np.flatnonzero(lacking)[times[lacking].argmin()]
        start = spec.moment(starts[own[first]])
        message = (
            f"The history starts at {start}, but these rows look back "
            f"{spec.duration(spec.lookback)}. Add the rows from {spec.moment(needed[first])} on."
        )
        if own[first]:
            message = (
                f"The history has no row between {spec.moment(ends[own[first] - 1])} and {start}. "
                "Add the rows in between or, if there were none, set `max_pause` to a longer time."
            )
        if lacking.all():
            raise InputError(message)
        message = f"Check the time of {name_rows(rows(), lacking)}. {message}"
        raise RowError(message, rows()[lacking], "the history has no rows just before this time")

    def _check_filled(self, asked: Events, contents: Contents) -> None:
        names = (*self._spec.entities, *self._spec.amounts)
        for place in np.flatnonzero(filled_columns(self._spec, asked) & ~contents.filled):
            name = names[place]
            raise InputError(f"The column {name!r} is empty in all of the history. Fill it in.")

    def _check_known(self, own: Any, around: Sequence[Events], place: int, name: Any) -> None:
        """Stop if a batch's entities are nearly all new to the history."""
        if len(own := pd.Series(own[own != 0])) < FEW:
            return
        if own.isin(np.concatenate([one[:, place] for one in around])).mean() >= SHARE_OF_USUAL:
            return
        times, keys = np.concatenate([one.events[:, [TIME, place]] for one in self._stored]).T
        found, known = int(own.isin(keys).sum()), keys[times.argsort(kind="stable")]
        # Entities may be new as often as those of the history's latest tenth were.
        earlier, latest = known[: len(known) * 9 // 10], pd.unique(known[len(known) * 9 // 10 :])
        usual = np.isin(latest, earlier).mean()
        is_few = found < SHARE_OF_USUAL * usual * len(own) and bdtr(found, len(own), usual) < LEVEL
        if is_few and len(own) >= min(MANY, len(latest)):
            raise InputError(
                f"The history has {f'only {found:,}' if found else 'none'} of these rows' "
                f"{len(own):,} values of {name!r}. Write them the same way in both tables or, if "
                "they are new, decide them with other rows."
            )

    def _check_outcomes(self, contents: Contents) -> None:
        spec, counts = self._spec, contents.outcomes
        known = contents.size - counts[None]
        only = [code for code, rows in counts.items() if code and rows == known]
        if only and spec.outcome_decimals is None and MANY <= known < counts[None]:
            raise InputError(
                f"The only outcome in the history is {spec.outcomes[only[0] - 1]}, which makes its "
                "rate 100% for every entity. Add the outcomes of the other rows too."
            )
        if known * spec.nonzero_share >= OTHERS_EXPECTED and counts[0] == known:
            raise InputError(
                f"All {known:,} outcomes in the history are the same, unlike in training. Check "
                "that they were joined to the rows, and leave those that are not known yet missing."
            )

    def _overdue(self, asked: Events, span: tuple[int, ...], pause: int) -> Any:
        spec, contents, times = self._spec, self._contents, asked[:, TIME]
        assert spec.gap is not None
        gap, stored = spec.ticks(spec.gap), contents and contents.last_outcome
        delay = min(
            spec.ticks(max(spec.gap, DAY if spec.is_dated else spec.windows[0])), pause // 2
        )
        if isinstance(stored, int) and stored + delay > span[1] - gap:
            return False
        known = [stored] if isinstance(stored, int) else []
        known += np.sort(times[asked[:, OUTCOME] != NULL])[-1:].tolist()
        every, due = [np.sort(times), *(one.times for one in self._stored)], times - gap
        first = max(min(one[0] for one in every), spec.ticks(spec.start))
        last_due, latest = np.full(len(times), first), max([first, *known])
        for one in every:
            places = one.searchsorted(due, "right")
            last_due = np.where(places > 0, np.maximum(last_due, one[places - 1]), last_due)
        if not (overdue := latest + delay <= last_due).any():
            return False
        message = (
            f"The history has no outcome {f'after {spec.moment(latest)}' if known else 'at all'}, "
            f"but the policy was trained to know each one after {spec.duration(spec.gap)}."
        )
        advice = "Add the outcomes or, if they do come later, train with a longer `gap`."
        if overdue.all() and (not known or latest < due.min() - spec.ticks(spec.windows[-1])):
            raise InputError(f"{message} {advice}")
        marked = f"The column `history` marks the {overdue.sum():,} rows that lack some."
        warnings.warn(f"{message} {marked} {advice}", stacklevel=1)
        return overdue
