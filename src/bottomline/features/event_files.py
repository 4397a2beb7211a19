"""The events of a history that is too long for memory, in temporary files by entity."""

import shutil
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

from bottomline.data.frames import Positions
from bottomline.features.event_index import EventIndex
from bottomline.features.history import HistoryFeatures
from bottomline.features.windows import ENTITY, TIME, Events

# The number of files for each entity. A file and its features are held in memory at once.
FILES = 64


class EventFiles:
    """For each entity, all the events of one key are in one file, in the order of time.

    The ``outline`` has one event of each short period, which is enough to show any pause.
    """

    def __init__(
        self, spec: HistoryFeatures, chunks: Iterable[Events], tidy: Callable[[Events], Events]
    ) -> None:
        self._width = ENTITY + len(spec.entities) + len(spec.amounts)
        self._folder = Path(mkdtemp(prefix="bottomline-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        some, period = np.zeros((0, self._width), np.int64), spec.ticks(spec.max_pause) // 8 + 1
        for events in chunks:
            for column in range(ENTITY, ENTITY + len(spec.entities)):
                known = events[events[:, column] != 0]
                for name, places in by_file(known, column):
                    with (self._folder / name).open("ab") as file:
                        known[places].tofile(file)
            some = np.concatenate([some, events])
            some = some[np.unique(some[:, TIME] // period, return_index=True)[1]]
        self.outline = EventIndex(len(spec.entities), some)
        for path in self._folder.iterdir():
            events = tidy(np.fromfile(path, np.int64).reshape(-1, self._width))
            events[events[:, TIME].argsort(kind="stable")].tofile(path)

    def between(self, name: str, first: int, last: int) -> Events:
        """Return a file's events from one time to another."""
        if not (path := self._folder / name).exists():
            return np.zeros((0, self._width), np.int64)
        events = np.memmap(path, np.int64, "r").reshape(-1, self._width)
        start, end = (bisect_left(events[:, TIME], one) for one in (first, last + 1))
        return np.array(events[start:end])


def by_file(events: Events, column: int) -> Iterator[tuple[str, Positions]]:
    """Yield the name of each file that has some events' keys in a column, with their places."""
    files = (pd.util.hash_array(events[:, column]) % np.uint64(FILES)).astype(np.uint8)
    ends = np.bincount(files, minlength=FILES).cumsum()[:-1]
    for number, places in enumerate(np.split(files.argsort(kind="stable"), ends)):
        if len(places):
            yield f"{column}-{number}", places
