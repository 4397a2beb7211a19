"""Finished trials on disk, so that a search that was killed goes on where it stopped.

A search has a folder of its own, named after its fingerprint. ``trials.jsonl`` gets a line for each
trial, in one write at the end of the file. A complete trial's predictions and models are written
before its line, to a file that is named after its contents. So nothing is ever changed, a line
that was cut short spoils no other, and two runs at once need no lock.

Each line names the installed code that ran its trial. Under other code, a search starts a folder
of its own, as neither the old scores nor the old models would be true of it.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from bottomline.data.files import replacing, short_digest
from bottomline.errors import InputError
from bottomline.search.spaces import Space
from bottomline.search.trials import Predictions, Result, State, Trial

FORMAT_VERSION = 3
LINES = "trials.jsonl"
OUR_FILE = re.compile(r"[0-9a-f]{16}\.npz")
STORED_STATES = {State.COMPLETE: "complete", State.PRUNED: "dropped", State.FAILED: "failed"}

# Says whether today's code gives a trial's stored predictions.
Reproduces = Callable[[Result], bool]


class Journal:
    """The trials of one search."""

    def __init__(self, folder: Path, space: Space, code: str) -> None:
        self._folder, self._space, self._code = folder, space, code
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / LINES).touch()
            lines = (folder / LINES).read_bytes().splitlines()
        except OSError as error:
            raise self._unwritable(error) from error
        self._records: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                record = json.loads(line)
                self._records[record["trial"]].append(record)
        for records in self._records.values():
            records[:] = map(self._migrated, records)

    @classmethod
    def open(cls, folder: Path, space: Space, code: str, reproduces: Reproduces) -> Self:
        """Return the journal in a search's folder or, if other code wrote that, one beside it."""
        beside = folder.with_name(short_digest(f"{folder.name} {code}".encode()))
        if not beside.exists() and (first := cls(folder, space, code)).is_usable(reproduces):
            return first
        return cls(beside, space, code)

    def is_usable(self, reproduces: Reproduces) -> bool:
        """Say whether today's code wrote the trials.

        Where the lines do not say, it must reproduce the first complete trial of each learner.
        """
        if named := {one["code"] for lines in self._records.values() for one in lines} - {None}:
            return named == {self._code}
        first: dict[int, Result] = {}
        for number in self._records:
            if (result := self.read(number)) and result.predictions:
                first.setdefault(self._space.learner_index(result.trial.point), result)
        return all(map(reproduces, first.values()))

    def read(self, number: int) -> Result | None:
        """Return a trial's result, if it is there and whole.

        A failed trial is tried again, as the cause may have been the machine's.
        """
        for record in self._records.get(number, []):
            with suppress(OSError, ValueError, LookupError, TypeError):
                if record["state"] != STORED_STATES[State.FAILED]:
                    return self._result(record)
        return None

    def write(self, result: Result) -> None:
        """Add a trial."""
        trial, predictions = result
        record = {
            "format_version": FORMAT_VERSION,
            "code": self._code,
            "trial": trial.number,
            "state": STORED_STATES[trial.state],
            "point": trial.point,
            "loss": _as_json(trial.loss),
            "details": {name: _as_json(value) for name, value in trial.details.items()},
            "work": trial.cost,
            "time": trial.time,
            "error": trial.error,
        }
        try:
            if predictions:
                record |= {"log_loss": predictions.training_loss, "file": self._store(predictions)}
            line = json.dumps(record, allow_nan=False, default=lambda value: value.item())
            with (self._folder / LINES).open("a+b", buffering=0) as file:
                file.seek(max(file.tell() - 1, 0))
                torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * torn + line.encode() + b"\n")
        except OSError as error:
            raise self._unwritable(error) from error

    def _migrated(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return a line in today's format. Format 1 did not name the code."""
        if (version := record.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"The journal in {self._folder} has format {version}, and this release reads up "
                f"to format {FORMAT_VERSION}. Upgrade Bottomline."
            )
        return {"code": None} | record

    def _store(self, predictions: Predictions) -> str:
        file = BytesIO()
        models = [np.frombuffer(model, dtype=np.uint8) for model in predictions.models]
        np.savez(file, predictions.stored, *models)
        name = _name_for(file.getvalue())
        with replacing(self._folder / name) as draft:
            draft.write_bytes(file.getvalue())
        return name

    def _result(self, record: dict[str, Any]) -> Result:
        details = {name: _from_json(value) for name, value in record["details"].items()}
        trial = Trial(
            record["trial"],
            record["point"],
            self._space.decode(record["point"]).reported,
            {stored: state for state, stored in STORED_STATES.items()}[record["state"]],
            _from_json(record["loss"]),
            details,
            record["work"],
            record["time"],
            record["error"],
        )
        if trial.state is not State.COMPLETE:
            return Result(trial)
        name = record["file"]
        contents = (self._folder / name).read_bytes() if OUR_FILE.fullmatch(name) else b""
        if _name_for(contents) != name:
            raise ValueError(f"{name} has changed.")
        probability, *models = np.load(BytesIO(contents), allow_pickle=False).values()
        files = [model.tobytes() for model in models]
        return Result(trial, Predictions(probability, record["log_loss"], files))

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"The journal in {self._folder.parent} cannot be written: {error.strerror}. Make room, "
            "or name another folder. The trials that it holds are kept."
        )


def earlier_formats(journal: str | PathLike[str]) -> list[int]:
    """Return the formats before today's in which a journal's searches began, latest first."""
    found = set()
    for file in Path(journal).glob(f"*/{LINES}"):
        with file.open("rb") as lines:
            found.add(lines.readline().partition(b",")[0])
    return [
        one for one in range(FORMAT_VERSION - 1, 0, -1) if b'{"format_version": %d' % one in found
    ]


def _name_for(contents: bytes) -> str:
    return f"{short_digest(contents)}.npz"


def _as_json(number: Any) -> Any:
    """Spell as text the numbers that JSON lacks."""
    return str(number) if number is not None and not math.isfinite(number) else number


def _from_json(number: Any) -> Any:
    return float(number) if isinstance(number, str) else number
