"""The catalog's datasets for what a run writes.

Each file is replaced in one step, once the new one is whole. One with a ``history`` is first kept
there, in a folder of this run's own, so that no later run can destroy it.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from kedro.io import AbstractDataset
from kedro_datasets import json as kedro_json
from kedro_datasets import pandas as kedro_pandas
from kedro_datasets import text as kedro_text
from kedro_datasets._typing import PlotlyPreview

from bottomline.data.files import replacing
from bottomline.objectives import Objective
from bottomline.pipelines.datasets import Place, path_of
from bottomline.pipelines.parameters import ObjectiveParameters
from bottomline.policy.folder import DESCRIPTION
from bottomline.policy.policy import Policy, load_policy

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Such as a telephone number, which cannot run as a formula.
SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


class _Kept:
    """Publishes a dataset's files."""

    def __init__(self, *, filepath: str, history: Place | None = None, **options: Any) -> None:
        super().__init__(filepath=filepath, **options)  # type: ignore[call-arg]
        self._path, self._history = Path(filepath), path_of(history)

    def _publish(self, write: Callable[[Path], object], path: Path | None = None) -> None:
        path = path or self._path
        with replacing(path) as draft:
            write(draft)
            if self._history:
                with replacing(Path(self._history, path.name)) as kept:
                    shutil.copyfile(draft, kept)


class ParquetDataset(_Kept, kedro_pandas.ParquetDataset):
    """A table."""

    def save(self, data: pd.DataFrame) -> None:
        """Write it."""
        self._publish(data.to_parquet)


class JSONDataset(_Kept, kedro_json.JSONDataset):
    """A record."""

    def save(self, data: Any) -> None:
        """Write it."""
        self._publish(lambda file: _write_json(data, file))


class ChartDataset(JSONDataset):
    """A figure in Plotly's JSON."""

    def preview(self) -> PlotlyPreview:
        """Hand it to Kedro-Viz, which goes by the name of this method's return type."""
        return PlotlyPreview(self.load())


class PageDataset(_Kept, kedro_text.TextDataset):
    """A page."""

    def save(self, data: str) -> None:
        """Write it."""
        self._publish(lambda file: file.write_text(data, encoding="utf-8"))


class SpreadsheetDataset(_Kept, kedro_pandas.CSVDataset):
    """A CSV file in which no text can run as a formula when a spreadsheet opens it."""

    def save(self, data: pd.DataFrame) -> None:
        """Write it."""
        self._publish(lambda file: _write_csv([data], file))


class Scored(Protocol):
    """Decisions that are made as they are asked for, and the figures of those made so far."""

    def chunks(self) -> Iterable[pd.DataFrame]:
        """Yield the decisions."""

    def figures(self) -> dict[str, Any]:
        """Return the totals."""


class DecisionsDataset(_Kept, kedro_json.JSONDataset):
    """Figures as JSON, and beside them the spreadsheet of ``decisions`` that they are of."""

    def __init__(self, *, decisions: str, **options: Any) -> None:
        super().__init__(**options)
        self._decisions = self._path.with_name(decisions)

    def save(self, data: Scored) -> None:
        """Write the decisions chunk by chunk, then their figures."""
        self._publish(lambda file: _write_csv(data.chunks(), file), self._decisions)
        self._publish(lambda file: _write_json(data.figures(), file))


class PolicyDataset(AbstractDataset[Policy, Policy]):
    """A policy's folder or, for loading, the one that is named ``instead``.

    A class of the user's own is never unpickled, but made anew from the ``objective`` parameters.
    """

    def __init__(
        self,
        filepath: str,
        objective: dict[str, Any],
        history: Place | None = None,
        instead: Place | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self._filepath, self._objective, self.metadata = Path(filepath), objective, metadata
        self._history, self._instead = path_of(history), path_of(instead)

    def load(self) -> Policy:
        """Open the policy."""
        return load_policy(self._instead or self._filepath, objective=self._named_objective())

    def save(self, data: Policy) -> None:
        """Write the policy, under the name of this run."""
        if self._history:
            data = replace(data, metadata=replace(data.metadata, name=self._history.name))
            data.save(Path(self._history, self._filepath.name))
        data.save(self._filepath)

    def _named_objective(self) -> Objective:
        return ObjectiveParameters.model_validate(self._objective).build()

    def _exists(self) -> bool:
        return bool(self._instead) or (self._filepath / DESCRIPTION).is_file()

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}


def _write_json(data: Any, file: Path) -> None:
    file.write_text(json.dumps(data, indent=2), encoding="utf-8")


def _write_csv(chunks: Iterable[pd.DataFrame], file: Path) -> None:
    """Write tables as one, with an apostrophe before text that starts like a formula."""
    with file.open("w", encoding="utf-8", newline="") as opened:
        for number, chunk in enumerate(chunks):
            safe = chunk.rename(columns=_as_text)
            for name in safe.select_dtypes(exclude=["number", "bool"]):
                safe[name] = np.array([*map(_as_text, safe[name])], dtype=object)
            safe.to_csv(opened, index=False, header=not number)


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula and not SIGNED_NUMBER.fullmatch(cell) else cell
