"""Running a backtest's turns in order: on workers, with progress, and on from a journal."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path

from tqdm import tqdm

from bottomline.backtesting.cycle import Cycle, Trained, Training, Turn
from bottomline.data.files import replacing
from bottomline.errors import InputError
from bottomline.objectives.registry import describe_objective
from bottomline.policy.policy import load_policy
from bottomline.search.fingerprint import digest
from bottomline.search.running import workers_for
from bottomline.search.time_budget import deferring_ctrl_c
from bottomline.search.workers import ThisProcess, Workers
from bottomline.versions import versions

# The settings are searched for again when the known rows have grown by this factor.
GROWTH = 2
FORMAT = "Backtest: {percentage:3.0f}%|{bar}| {n}/{total} periods [{elapsed}<{remaining}{postfix}]"
# The search's arguments that change no result. `as_of` changes only which rows are known.
OF_NO_RESULT = ("n_jobs", "scheduler", "journal", "verbose", "as_of")


def live_places(turns: list[Turn], every: int = 1) -> list[int]:
    """Return whose candidate is live after each turn, if only every so many turns are taken.

    The first goes live whatever its check says, so that every period has a policy.
    """
    places: list[int] = []
    for place, turn in enumerate(turns):
        is_promoted = not places or (place % every == 0 and not turn.refusals)
        places.append(place if is_promoted else places[-1])
    return places


def take_turns(cycle: Cycle) -> list[Turn]:
    """Train and check a candidate at each date."""
    search, dates, journal = cycle.search, cycle.timeline.dates, TurnJournal(cycle)
    turns = journal.read()
    bar = tqdm(
        total=len(dates),
        initial=len(turns),
        bar_format=FORMAT,
        disable=not search.verbose,
        mininterval=0.1 if sys.stderr.isatty() else 5,
        miniters=1,
    )
    # A search would take a Ctrl-C as the end of its time, and the next one would then start.
    with (
        deferring_ctrl_c() as interrupts,
        bar,
        closing(workers_for(cycle, search.n_jobs, search.scheduler)) as workers,
    ):
        for trained in _trained(cycle, workers, turns):
            if not isinstance(trained, Trained):
                raise _at_date(cycle, len(turns), trained)
            live = turns[live_places(turns)[-1]].candidate if turns else None
            turns.append(cycle.check(trained, live))
            journal.write(turns)
            bar.update()
            if interrupts.count:
                raise KeyboardInterrupt
    return turns


def _trained(cycle: Cycle, workers: Workers, turns: list[Turn]) -> Iterator[Trained | Exception]:
    """Yield the training of each date after the ``turns``, to which the caller adds each in turn.

    The dates between two searches all start from the same settings, so they can run at once.
    """
    timeline, searched, size = cycle.timeline, [], 0
    dates = timeline.dates
    for place, date in enumerate(dates):
        if (known := int(timeline.known(date).sum())) >= GROWTH * size:
            latest, size = place, known
        searched.append(latest)
    for latest, own in groupby(range(len(turns), len(dates)), searched.__getitem__):
        if latest == len(turns):
            yield Training(dates[latest], turns[-1].settings if turns else [], True).run(cycle)
        jobs = [
            Training(dates[place], turns[latest].settings, False)
            if isinstance(workers, ThisProcess)
            else Training(dates[place], turns[latest].settings, False, _last_time(cycle, place - 1))
            for place in own
            if place != latest
        ]
        yield from workers.results(jobs)


def _last_time(cycle: Cycle, place: int) -> float:
    timeline = cycle.timeline
    return float(timeline.times[timeline.known(timeline.dates[place])].max())


def _at_date(cycle: Cycle, place: int, error: Exception) -> InputError:
    timeline = cycle.timeline
    date = timeline.dates[place]
    advice = "" if place else " If those rows are too few, choose a later `start`."
    return InputError(
        f"At {timeline.name(date)}, with the {timeline.known(date).sum():,} rows that were known "
        f"then: {error}{advice}"
    )


class TurnJournal:
    """The finished turns, in the search's journal if it has one.

    A turn's folder is named after all that led to it, including the versions of the software. So no
    other release reads it, and more rows at the end of the table leave the earlier turns valid. A
    policy with a user's own code is not kept, as a journal holds no pickle.
    """

    def __init__(self, cycle: Cycle) -> None:
        self._folders: list[Path] = []
        search = cycle.search
        if not search.journal or cycle.learner or not describe_objective(cycle.setup.objective):
            return
        arguments = search.get_params(deep=False)
        name = digest(
            {key: one for key, one in arguments.items() if key not in OF_NO_RESULT},
            cycle.terms,
            dict(versions()),
        )
        for date in cycle.timeline.dates:
            name = digest(name, date, *cycle.rows_at(date))
            self._folders.append(Path(search.journal, "backtest", name))

    def read(self) -> list[Turn]:
        """Return the turns up to the first that is missing or damaged."""
        turns = []
        with suppress(OSError, ValueError, TypeError):
            for folder in self._folders:
                stored = json.loads((folder / "turn.json").read_bytes())
                turns.append(Turn(load_policy(folder / "policy"), **stored))
        return turns

    def write(self, turns: list[Turn]) -> None:
        """Keep the latest of the turns."""
        if self._folders:
            folder, stored = self._folders[len(turns) - 1], turns[-1]._asdict()
            stored.pop("candidate").save(folder / "policy")
            with replacing(folder / "turn.json") as draft:
                draft.write_text(json.dumps(stored), encoding="utf-8")
