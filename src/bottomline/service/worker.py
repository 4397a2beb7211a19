"""What one process of a service does with requests, whatever protocol they come by."""

import logging
import sqlite3
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from bottomline.data.frames import Name
from bottomline.data.scalars import NeedsParserError
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.registry import Registry
from bottomline.errors import InputError
from bottomline.service.deciding import LivePolicy
from bottomline.service.outcomes import outcome_columns, outcome_lines
from bottomline.service.tables import Row

logger = logging.getLogger(__name__)


class Worker:
    """Answers by the policy that is live. ``open_live`` gives that, without its history.

    An outcome may name the ``action`` that was taken. ``decided`` counts the new decisions.
    """

    def __init__(
        self,
        registry: Registry,
        log: DecisionLog,
        open_live: Callable[[], LivePolicy],
        action: Name,
    ) -> None:
        self._registry, self._log, self._open_live = registry, log, open_live
        self._action, self._store = action, log.open_requests()
        self._seen, self.live = self._state(), self._loaded()
        self.problem: str | None = None
        self.decided: Counter[tuple[Any, Any]] = Counter()

    def close(self) -> None:
        """Close the store."""
        self._store.close()

    @property
    def outcome_columns(self) -> list[Name]:
        """The columns that an outcome may have."""
        return outcome_columns(self.live.run, self._action)

    def follow(self) -> None:
        """Load the live policy again if it, the log or a table has changed.

        Any thread may call this. Until it has succeeded, the earlier policy goes on answering.
        """
        try:
            name, files = state = self._state()
            tables = self.live.progress.tables
            has_changed = (self.live.reads_log and files != self._seen[1]) or (
                tables and tables.is_outdated
            )
            if name != self.live.name or has_changed:
                before, self.live = self.live.name, self._loaded()
                if self.live.name != before:
                    logger.info(
                        "Policy %s now answers.", self._registry.number(self.live.name or "")
                    )
            self._seen, self.problem = state, None
        except Exception as error:
            problem = f"The live policy cannot be loaded. {without_values(error, is_of_rows=False)}"
            if problem != self.problem:
                logger.error(problem)
            self.problem = problem

    def decide(self, requests: Sequence[Sequence[Row]]) -> list[list[bytes] | Exception]:
        """Store each request's answers, and return them as JSON, or else its error."""
        new: list[Row] = []
        with self._caught_up() as live:
            results = self._apart(live, requests, new)
        is_named = bool(live.policy.problem.actions)
        self.decided.update([(live.name, one["decision"] if is_named else "") for one in new])
        return results

    def add_outcomes(self, requests: Sequence[Sequence[Row]]) -> list[int | Exception]:
        """Store each request's outcomes, unless one is wrong. Return their number, or the error."""
        results: list[int | Exception] = []
        lines: list[Any] = []
        for rows in requests:
            try:
                lines += [*outcome_lines(self.live.run, self._action, rows)] if rows else []
                results.append(len(rows))
            except InputError as error:
                results.append(error)
        with self._store.writing():
            for line in lines:
                self._store.add_outcome(*line)
        return results

    def add_related(self, name: str, rows: Sequence[Row]) -> None:
        """Store rows of a related table, or raise ``InputError``."""
        with self._caught_up() as live:
            live.add_related(name, rows, self._store)

    @contextmanager
    def _caught_up(self) -> Iterator[LivePolicy]:
        """Give the live policy with all that the store has, in one transaction."""
        live = self.live
        progress = live.progress
        try:
            with self._store.writing():
                live.catch_up(self._store)
                yield live
        except BaseException:
            live.progress = progress
            raise

    def _results(self, live: LivePolicy, requests: Sequence[Sequence[Row]], new: list[Row]) -> Any:
        """Decide all the requests together if their rows are plain, and else one after another."""
        every = [row for rows in requests for row in rows]
        with suppress(NeedsParserError, InputError):
            answers = iter(live.answer_plain(every, self._store, new) if every else ())
            return [[next(answers) for _ in rows] for rows in requests]
        if len(requests) == 1:
            return [live.answer(every, self._store, new)]
        raise NeedsParserError

    def _apart(self, live: LivePolicy, requests: Sequence[Sequence[Row]], new: list[Row]) -> Any:
        """Find the requests that fail by halving, so that they hold the others up only briefly."""
        try:
            return self._results(live, requests, new)
        except sqlite3.Error:
            raise
        except Exception as error:  # A user's own code can raise anything.
            if not (half := len(requests) // 2):
                return [error]
        return self._apart(live, requests[:half], new) + self._apart(live, requests[half:], new)

    def _state(self) -> tuple[str | None, list[str]]:
        live = self._registry.live()
        files = (one.name for one in self._log.folder.children())
        return live.name if live else None, [
            one for one in files if one.endswith((".json", ".parquet")) and one[0] != "."
        ]

    def _loaded(self) -> LivePolicy:
        live = self._open_live()
        with self._log.open_requests() as store:
            live.load_history(store)
        live.warm_up()
        return live


def without_values(error: BaseException, *, is_of_rows: bool = True) -> str:
    """Describe an error for the logs. The message is left out if it may quote a row."""
    if isinstance(error, sqlite3.Error) or (isinstance(error, InputError) and not is_of_rows):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name}, at line {place.lineno} of {place.filename}."
