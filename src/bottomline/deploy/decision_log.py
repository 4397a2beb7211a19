"""The decision log: every decision that scoring has made, kept until its outcome is known.

Each run adds a Parquet file with a line for each decided row, and then a JSON file that describes
the run. Only a run with both counts. They hold all that monitoring needs, so the log outlives its
policies. The names of the columns and of the keys here are a file format.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.column_schema import kind_of
from bottomline.data.dates import as_moments, seconds_of, without_placeholders
from bottomline.data.frames import TEXT, Codes, Floats, check_not_rounded, numbers
from bottomline.data.labels import Label, Labels
from bottomline.data.locations import Location
from bottomline.data.numerals import from_exact_spelling
from bottomline.data.spelling import NA_WORDS, name_key
from bottomline.data.timing import Timing
from bottomline.data.writing import ParquetChunks
from bottomline.deploy.request_store import RequestStore
from bottomline.errors import InputError
from bottomline.features.drift import Histogram
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.registry import describe_objective
from bottomline.policy.policy import Policy
from bottomline.policy.records import describe_labels, read_labels
from bottomline.policy.storage import COLUMN

FORMAT_VERSION = 4
# These start the names of columns that end in an outcome's code, or in an input column's name.
PROBABILITY, PAYOFF, BIN, INPUT = "probability.", "payoff.", "bin.", "input."
# This starts the names of the columns of a numeric outcome, and of any spend.
NUMERIC = "numeric."
# These start the names of the columns of a run that explored, and of one that logged its rows.
EXPLORED, CELL = "explored.", "cell."
# Only a run that explored has this column, with the policy's own actions.
PREFERRED = EXPLORED + "preferred"
# This starts the names of the columns that say what each named action would earn.
EACH = "each."
# What a decision really spent, if that depends on the outcome.
SPENT = "spent"
# Before format 4, only a run that explored had those columns, and they started with these.
EARLIER_EACH = tuple(EXPLORED + name for name in ("expected.", "variance.", PAYOFF))
# What earlier logs do not say of a column. Format 1 took every time with a zone to UTC.
EARLIER_COLUMN = {"zone": "UTC", "sizes": [], "sign": 0}
# What a cell of outcomes may say until the outcome is known.
NOT_KNOWN_YET = {*NA_WORDS, "pending", "unknown", "?"}
# These keys of a training table's record tell it from any other table.
TABLE_KEYS = "rows_read", "file_sha256"


@dataclass(frozen=True)
class LoggedRun:
    """One scoring run, given the file that describes it."""

    file: Location

    @property
    def name(self) -> str:
        """The run's name, which is its time."""
        return self.file.name.removesuffix(".json")

    @cached_property
    def record(self) -> dict[str, Any]:
        """What the run decided, and by which policy."""
        record: dict[str, Any] = self.file.read_json()
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"A later release wrote {self.file}. Upgrade Bottomline.")
        for column in filter(None, [record["time"], *record["known_after"]]):
            column |= EARLIER_COLUMN | column
        return record

    @property
    def policy(self) -> str:
        """The name of the policy that decided."""
        return self.record["policy"]

    @property
    def source(self) -> str:
        """The name of the file or the folder that was scored."""
        return self.record["source"]

    @property
    def digests(self) -> list[str]:
        """The digests of the tables that it scored, in their order."""
        return [digest for _, digest in self.record["tables"]]

    @property
    def is_shadow(self) -> bool:
        """Whether it ran beside another run, so that nobody saw its decisions."""
        return bool(self.record.get("shadow_of"))

    @property
    def is_experiment(self) -> bool:
        """Whether the policy's actions change the outcome."""
        return bool(self.record.get("is_experiment"))

    @property
    def actions(self) -> list[Label]:
        """The names of the policy's actions. There are none if it decided a number."""
        return self.record["actions"]

    @cached_property
    def labels(self) -> Labels:
        """The policy's labels."""
        return read_labels(self.record["labels"])

    @property
    def hidden_actions(self) -> list[Label]:
        """The actions after which, as the policy was told, nobody sees the outcome."""
        return self.record.get("hidden_actions", [])

    @cached_property
    def timing(self) -> Timing | None:
        """When the policy expected outcomes to show, if its rows had a duration."""
        return Timing.from_dict(saved) if (saved := self.record.get("timing")) else None

    @property
    def cell_names(self) -> list[str]:
        """The columns of the scored rows that the run has logged."""
        return [one.removeprefix(CELL) for one in self.record["columns"] if one.startswith(CELL)]

    @property
    def constraints(self) -> list[Constraint]:
        """The policy's constraints."""
        return [*map(Constraint.from_dict, self.record["limits"])]

    @property
    def profile(self) -> dict[str, Histogram]:
        """How the policy's features were spread over their bins in training."""
        return {name: Histogram([], [], one) for name, one in self.record["profile"].items()}

    @property
    def incomplete(self) -> list[str]:
        """The features of the history that lacked outcomes which were due."""
        return [*self.record.get("history", {}).get("incomplete", ())]

    def are_late(self, lines: pd.DataFrame) -> pd.Series:
        """Mark the run's lines that were decided after their outcomes, so that nobody acted."""
        return lines["had_outcome"] | (lines["matches_training"] & self.record["has_training_rows"])

    def beside(self, ending: str) -> Location:
        """Return another of the run's files."""
        return self.file.parent / f"{self.name}.{ending}"

    def remove(self) -> None:
        """Remove all of the run's files, first the one that makes it count."""
        self.file.remove()
        for file in self.file.parent.children():
            if file.name.startswith(f"{self.name}."):
                file.remove()

    def lines(self, *starts: str) -> pd.DataFrame:
        """Return the columns whose names start with one of these."""
        file = self.beside("parquet")
        if not file.exists():
            raise InputError(f"{file} is missing. Restore it, or remove {self.file.name} too.")
        names = {
            name: EACH + name.removeprefix(EXPLORED) if name.startswith(EARLIER_EACH) else name
            for name in self.record["columns"]
        }
        stored = [name for name, current in names.items() if current.startswith(starts)]
        with file.fs.open(str(file.path)) as opened:
            return pd.read_parquet(opened, columns=stored).rename(columns=names)


class RunWriter(NamedTuple):
    """Adds a run's lines to the log. The run counts once it is finished with its facts."""

    add: Callable[[pd.DataFrame], None]
    finish: Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class DecisionLog:
    """The scoring runs in a folder. A service keeps its ``requests`` in a file of this machine."""

    folder: Location
    requests: Path | None = None

    @property
    def has_requests(self) -> bool:
        """Whether a service has stored any."""
        return self.requests is not None and self.requests.exists()

    def open_requests(self) -> RequestStore:
        """Open the service's store."""
        if self.requests is None:
            raise InputError(
                "The service stores its decisions on this machine first. Give the catalog's "
                "`decision_log` a local file for that, as in `requests: {path: requests.sqlite}`."
            )
        return RequestStore(self.requests)

    def runs(self) -> list[LoggedRun]:
        """Return the runs, the earliest first."""
        files = (one for one in self.folder.children() if not one.name.startswith("."))
        return [LoggedRun(one) for one in files if one.name.endswith(".json")]

    def latest_of(self, digests: Collection[str], *, is_live: bool) -> str | None:
        """Return the latest live run, or other run, that scored a table of these digests."""
        for run in reversed(self.runs() if digests else []):
            is_same = any(digest in digests for digest in run.digests)
            if is_same and run.record["is_live"] == is_live and not run.is_shadow:
                return run.name
        return None

    @contextmanager
    def adding(self, name: str, policy: Policy) -> Iterator[RunWriter]:
        """Give a run's writer. If the block fails, even a finished run is removed."""
        run = LoggedRun(self.folder / f"{name}.json")
        try:
            with ExitStack() as files:
                draft = files.enter_context(run.beside("parquet").replacing())
                lines = files.enter_context(ParquetChunks(draft, write_statistics=False))

                def finish(facts: dict[str, Any]) -> None:
                    files.close()
                    record = {"format_version": FORMAT_VERSION, "columns": lines.columns}
                    run.file.write_json(record | facts | _described(policy))

                yield RunWriter(lines.add, finish)
        except BaseException:
            run.remove()
            raise


def as_ids(values: pd.Series) -> pd.Series:
    """Return ids as text, as they were typed, unless floats have rounded them."""
    check_not_rounded(values)
    return as_typed(values)


def as_typed(values: pd.Series) -> pd.Series:
    """Return values as text, as they were typed."""
    text = values.astype(TEXT).str.strip()
    if values.dtype.kind == "f":  # A missing value turns whole numbers into floats.
        text = text.str.removesuffix(".0")
    if values.attrs.get("in_workbook"):
        text = text.map(from_exact_spelling, na_action="ignore").astype(TEXT)
    return text.mask(text == "")


def as_text(codes: Codes, decode: Callable[[Codes], NDArray[Any]]) -> Any:
    """Return decisions or outcomes as text. Each distinct one is decoded only once."""
    places, distinct = pd.factorize(codes, use_na_sentinel=False)
    return pd.array([*map(str, decode(distinct).tolist())], dtype=TEXT)[places]


def as_times(values: pd.Series | None, rows: int) -> Floats:
    """Return parsed times as numbers, and dates as seconds since 1970. Any others are NaN."""
    match None if values is None else kind_of(values):
        case "date":
            return seconds_of(without_placeholders(as_moments(values)))
        case "number":
            return numbers(values)
    return np.full(rows, np.nan)


def _described(policy: Policy) -> dict[str, Any]:
    """Return what monitoring needs to know of a policy."""
    problem, columns, time = policy.problem, policy.schema.columns, policy.metadata.roles.time
    read = [name for name in problem.known_after if str(name) in problem.objective.payoff_columns()]
    run, training = policy.metadata.run, policy.metadata.training
    digested = training.columns or sorted(policy.predictor.features.needed, key=name_key)
    return {
        "labels": describe_labels(problem.labels),
        "target": run and run.rows.get("columns", {}).get(run.configuration["data"]["target"]),
        "actions": problem.actions,
        "hidden_actions": problem.objective.hidden_actions,
        "timing": problem.timing and problem.timing.to_dict(),
        "digested": digested,
        "table_columns": run and run.rows.get("columns"),
        "table": run and {key: run.rows.get(key) for key in (*TABLE_KEYS, "mature_until")},
        "is_experiment": bool(problem.assignment),
        "shares": policy.rule.shares,
        "calibration_rows": policy.metadata.checksum.rows,
        "objective": describe_objective(problem.objective),
        "own_objective": run and [run.configuration["objective"], run.objective_code],
        "known_after": [COLUMN.to_dict(columns[name]) for name in read],
        "time": None if time is None else COLUMN.to_dict(columns[time]),
        "limits": [constraint.to_dict() for constraint in problem.constraints],
        "profile": {name: one.shares for name, one in training.profile.items()},
    }


def table_keys(digests: Sequence[str], lines: pd.DataFrame) -> NDArray[np.int64]:
    """Return a number for each line's table, which is the same in every run that scored it."""
    return np.array([int(digest[:15], 16) for digest in digests], np.int64)[
        lines["table"].to_numpy()
    ]


def by_code(lines: pd.DataFrame, prefix: str) -> Floats:
    """Return the columns with a prefix, which end in the code of an outcome or of an action."""
    return lines[[name for name in lines if name.startswith(prefix)]].to_numpy()
