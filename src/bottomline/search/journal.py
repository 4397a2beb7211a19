"""Finished trials on disk, so that a search that was killed goes on where it stopped.

A search has a folder of its own, named after its fingerprint. ``trials.jsonl`` gets a line for each
trial, in one write at the end of the file. A complete trial's predictions and models are written
before its line, to a file that is named after its contents. So nothing is ever changed, a line
that was cut short spoils no other, and two runs at once need no lock.
"""

import json
import math
import re
from collections import defaultdict
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from bottomline.data.files import replacing, short_digest
from bottomline.errors import InputError
from bottomline.search.spaces import Space
from bottomline.search.trials import Predictions, Result, State, Trial

FORMAT_VERSION = 1
LINES = "trials.jsonl"
OUR_FILE = re.compile(r"[0-9a-f]{16}\.npz")


class Journal:
    """The trials of one search."""

    def __init__(self, folder: Path, space: Space) -> None:
        self._folder, self._space = folder, space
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
        for record in (records[-1] for records in self._records.values()):
            if record.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
                raise InputError(
                    f"The journal in {folder} has format {record['format_version']}, and this "
                    f"release reads format {FORMAT_VERSION}. Upgrade Bottomline."
                )

    def read(self, number: int) -> Result | None:
        """Return a trial's result, if it is there and whole.

        A failed trial is tried again, as the cause may have been the machine's.
        """
        for record in self._records.get(number, []):
            with suppress(OSError, ValueError, LookupError, TypeError):
                if record["state"] != State.FAILED:
                    return self._result(record)
        return None

    def write(self, result: Result) -> None:
        """Add a trial."""
        trial, predictions = result
        record = {
            "format_version": FORMAT_VERSION,
            "trial": trial.number,
            "state": trial.state,
            "point": trial.point,
            "loss": _as_json(trial.loss),
            "details": {name: _as_json(value) for name, value in trial.details.items()},
            "work": trial.work,
            "time": trial.time,
            "error": trial.error,
        }
        try:
            if predictions:
                record |= {"log_loss": predictions.log_loss, "file": self._store(predictions)}
            line = json.dumps(record, allow_nan=False, default=lambda value: value.item())
            with (self._folder / LINES).open("a+b", buffering=0) as file:
                file.seek(max(file.tell() - 1, 0))
                torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * torn + line.encode() + b"\n")
        except OSError as error:
            raise self._unwritable(error) from error

    def _store(self, predictions: Predictions) -> str:
        file = BytesIO()
        models = [np.frombuffer(model, dtype=np.uint8) for model in predictions.models]
        np.savez(file, predictions.probability, *models)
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
            State(record["state"]),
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


def _name_for(contents: bytes) -> str:
    return f"{short_digest(contents)}.npz"


def _as_json(number: Any) -> Any:
    """Spell as text the numbers that JSON lacks."""
    return str(number) if number is not None and not math.isfinite(number) else number


def _from_json(number: Any) -> Any:
    return float(number) if isinstance(number, str) else number
