"""What one process of a service does with requests, whatever protocol they come by."""

import logging
import sqlite3
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import date
from hashlib import blake2b
from typing import Any

import orjson

from bottomline.data.frames import Name
from bottomline.data.scalars import NeedsParserError
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.registry import Registry
from bottomline.errors import InputError
from bottomline.service.deciding import LivePolicy, Row
from bottomline.service.outcomes import outcome_columns, outcome_lines

logger = logging.getLogger(__name__)


class Worker:
    """Answers by the policy that is live. ``open_live`` gives that, without its history.

    Monitoring reads the columns ``of_outcomes`` too. ``decided`` counts the new decisions.
    """

    def __init__(
        self,
        registry: Registry,
        log: DecisionLog,
        open_live: Callable[[], LivePolicy],
        of_outcomes: Collection[Name] = (),
    ) -> None:
        self._registry, self._log, self._open_live = registry, log, open_live
        self._of_outcomes, self._store = of_outcomes, log.open_requests()
        self._seen, self.live = self._state(), self._loaded()
        self.problem: str | None = None
        self.decided: Counter[tuple[str, Any]] = Counter()

    def close(self) -> None:
        """Close the store."""
        self._store.close()

    @property
    def outcome_columns(self) -> list[Name]:
        """The columns that an outcome may have."""
        return outcome_columns(self.live.run, self._of_outcomes)

    def follow(self) -> None:
        """Load the live policy again if it or the log has changed. Any thread may call this.

        Until that has succeeded, the earlier policy goes on answering.
        """
        try:
            name, files = state = self._state()
            if name != self.live.name or (self.live.reads_log and files != self._seen[1]):
                self.live = self._loaded()
                logger.info("Policy %s is loaded.", self._registry.number(self.live.name or ""))
            self._seen, self.problem = state, None
        except Exception as error:
            problem = f"The live policy cannot be loaded. {without_values(error, is_of_rows=False)}"
            if problem != self.problem:
                logger.error(problem)
            self.problem = problem

    def decide(self, requests: Sequence[Sequence[Row]]) -> list[list[bytes] | Exception]:
        """Store each request's answers, and return them as JSON, or else its error."""
        live = self.live
        progress, decided = live.progress, Counter[tuple[str, Any]]()
        try:
            with self._store.writing():
                live.catch_up(self._store)
                results = self._results(live, requests, decided)
        except BaseException:
            live.progress = progress
            raise
        self.decided += decided
        return results

    def add_outcomes(self, requests: Sequence[Sequence[Row]]) -> list[int | Exception]:
        """Store each request's outcomes, unless one is wrong. Return their number, or the error."""
        run, names = self.live.run, self.outcome_columns
        results: list[int | Exception] = []
        lines: list[Any] = []
        for rows in requests:
            try:
                lines += [*outcome_lines(run, names, rows)] if rows else []
                results.append(len(rows))
            except InputError as error:
                results.append(error)
        with self._store.writing():
            self._store.add_outcomes(lines)
        return results

    def _results(self, live: LivePolicy, requests: Sequence[Sequence[Row]], decided: Any) -> Any:
        """Decide all the requests together if their rows are plain, and else one after another."""
        if len(requests) > 1:
            with suppress(NeedsParserError, InputError):
                every = [row for rows in requests for row in rows]
                answers = iter(self._answers(live, every, decided, is_one_request=False))
                return [[next(answers) for _ in rows] for rows in requests]
        results: list[list[bytes] | Exception] = []
        for rows in requests:
            try:
                results.append(self._answers(live, rows, decided, is_one_request=True))
            except sqlite3.Error:
                raise
            except Exception as error:  # A user's own code can raise anything.
                results.append(error)
        return results

    def _answers(
        self, live: LivePolicy, rows: Sequence[Row], decided: Any, *, is_one_request: bool
    ) -> list[bytes]:
        """Give a row with an id the answer that it has had, and decide the others."""
        has_ids, store = live.run.rows.columns.id is not None, self._store
        day = date.today().toordinal() if live.has_undated_budget else 0
        keys: Any = [_key_of(row, day) for row in rows] if has_ids else range(len(rows))
        answers: dict[Any, bytes] = store.answers(keys) if has_ids else {}
        new: dict[Any, int] = {}
        for place, key in enumerate(keys):
            if key not in answers:
                new.setdefault(key, place)
        if new:
            own, stored_by = {place: rows[place] for place in new.values()}, [*new] * has_ids
            try:
                lines = live.decide_plain([*own.values()], stored_by, store)
            except (NeedsParserError, InputError):
                if not is_one_request:
                    raise
                lines = live.decide(own, stored_by, store)
            answers |= zip(new, map(orjson.dumps, lines), strict=True)
            is_named = bool(live.policy.problem.actions)
            made = (one["decision"] for one in lines if one["decision"] is not None)
            decided.update((live.name, one if is_named else "") for one in made)
        return [answers[key] for key in keys]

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


def _key_of(row: Row, day: int) -> bytes:
    """Return what a row shares with any repeat of it, whatever wrote its JSON."""
    plain = {
        name: int(one) if type(one) is float and one.is_integer() and abs(one) < 2**53 else one
        for name, one in row.items()
        if one is not None
    }
    return blake2b(orjson.dumps([plain, day], option=orjson.OPT_SORT_KEYS), digest_size=16).digest()


def without_values(error: BaseException, *, is_of_rows: bool = True) -> str:
    """Describe an error for the logs. The message is left out if it may quote a row."""
    if isinstance(error, sqlite3.Error) or (isinstance(error, InputError) and not is_of_rows):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name}, at line {place.lineno} of {place.filename}."
