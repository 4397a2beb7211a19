"""Events that are too many for memory, in temporary files by key."""

import mmap
import weakref
from collections.abc import Callable, Iterator
from io import BufferedRandom
from itertools import pairwise
from tempfile import TemporaryFile

import numpy as np

from bottomline.data.frames import Flags, Positions
from bottomline.data.reading import MAX_CELLS
from bottomline.errors import InputError
from bottomline.features import windows
from bottomline.features.event_index import FOREVER, EventIndex, periods_of
from bottomline.features.windows import ENTITY, TIME, Events

# Keys are hashed into BUCKETS. Adjacent ones form a part of about so many cells, which is all that
# is held in memory at once.
BUCKETS, CELLS_PER_PART = 1024, 4_000_000
# The most that is kept in memory for the checks.
EVENTS_SAMPLED, MAX_PERIODS = 200_000, 50_000

Tidy = Callable[[Events], Events]


class KeyedFile:
    """Rows of whole numbers that start with a time, and are found by the key in one ``column``.

    Add all the rows first, and then ``sort`` them. Those without a key are left out.
    """

    def __init__(self, width: int, column: int) -> None:
        self._width, self._column, self._file = width, column, self._new_file()
        # Each bucket's number of rows, and where it starts in each block that was added.
        self._sizes, self._blocks = np.zeros(BUCKETS, np.int64), list[Events]()
        # Where each part starts, among the buckets and among the sorted rows.
        self._buckets, self._starts = np.array([0, BUCKETS]), [0]

    def add(self, rows: Events) -> None:
        """Write more rows."""
        known = np.flatnonzero(rows[:, self._column])
        order, ends = windows.in_parts(rows[known, self._column], BUCKETS)
        self._blocks.append(self._sizes.sum() + np.r_[0, ends, len(known)])
        self._sizes += np.diff(self._blocks[-1])
        if (most := int(self._sizes.max())) * self._width > MAX_CELLS:
            raise InputError(
                f"A few keys have {most:,} rows or more, which are too many to hold. Use a key "
                "with more values, or leave out the rows in which it stands for 'unknown'."
            )
        self._file.write(rows.take(known[order], axis=0).data)

    def parts(self) -> Iterator[Events]:
        """Yield the rows that were added, a part at a time. Those of one key keep their order."""
        numbers = self._sizes.cumsum() * self._width // CELLS_PER_PART
        self._buckets = np.r_[0, np.flatnonzero(np.diff(numbers)) + 1, BUCKETS]
        for first, end in pairwise(self._buckets):
            rows, at = np.empty((self._sizes[first:end].sum(), self._width), np.int64), 0
            for block in self._blocks:
                self._file.seek(int(block[first]) * rows.itemsize * self._width)
                self._file.readinto(rows[at : (at := at + block[end] - block[first])].data)
            yield rows

    def sort(self, tidy: Tidy) -> None:
        """Put the rows in the order of their keys and times, once ``tidy`` has seen each part."""
        ordered = self._new_file()
        for rows in map(tidy, self.parts()):
            order = np.lexsort((rows[:, TIME], rows[:, self._column]))
            ordered.write(rows.take(order, axis=0).data)
            self._starts.append(self._starts[-1] + len(rows))
        ordered.flush()
        self._file.close()
        self._file, self._blocks = ordered, []

    def by_part(self, keys: Events) -> dict[int, Positions]:
        """Return the places of the keys that each part would have."""
        order, ends = windows.in_parts(np.ascontiguousarray(keys), BUCKETS)
        bounds = np.r_[0, ends, len(keys)][self._buckets]
        return {one: order[bounds[one] : bounds[one + 1]] for one in np.diff(bounds).nonzero()[0]}

    def rows_of(self, keys: Events, first: int = -FOREVER, last: int = FOREVER) -> Events:
        """Return the rows that have any of these keys, from one time to another."""
        found = [np.zeros((0, self._width), np.int64)]
        for _, rows, (starts, ends) in self._spans(np.unique(keys), first, last):
            sizes = ends - starts
            places = np.repeat(ends - sizes.cumsum(), sizes) + np.arange(sizes.sum())
            found.append(rows.take(places, axis=0))
        return np.concatenate(found)

    def has(self, keys: Events, last: int = FOREVER) -> Flags:
        """Mark the keys that have a row up to a time."""
        found = np.zeros(len(keys), bool)
        for places, _, (starts, ends) in self._spans(keys, -FOREVER, last):
            found[places] = starts < ends
        return found

    def _spans(
        self, keys: Events, first: int, last: int
    ) -> Iterator[tuple[Positions, Events, Events]]:
        """Map the file anew for each part, as what has been read counts as memory until then."""
        for part, places in self.by_part(keys).items() if self._starts[-1] else ():
            whole = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            rows = np.frombuffer(whole, np.int64).reshape(-1, self._width)
            rows = rows[self._starts[part] : self._starts[part + 1]]
            yield places, rows, windows.spans_of(rows, self._column, keys[places], first, last)

    def _new_file(self) -> BufferedRandom:
        """Return a file without a name, which no clean-up can remove and no crash leaves behind."""
        file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class EventFiles(EventIndex):
    """A table's events in a file for each entity's column. In memory are only a ``share`` of them.

    That sample has all the events of one key and time, or none.
    """

    def __init__(self, entities: int, width: int) -> None:
        super().__init__(entities, np.zeros((0, width), np.int64))
        self.by_column = {one: KeyedFile(width, one) for one in range(ENTITY, ENTITY + entities)}
        self.outline = np.zeros((2, 0), np.int64)

    def add(self, events: Events) -> None:
        """Write more events."""
        for file in self.by_column.values():
            file.add(events)
        self.events = np.concatenate([self.events, self._sampled(events)])
        while len(self.events) > EVENTS_SAMPLED:
            self.share /= 2
            self.events = self._sampled(self.events)
        if len(times := events[:, TIME]):
            self.outline = periods_of([self.outline, np.array([times, times])], self.resolution)
        while self.outline.shape[1] > MAX_PERIODS:
            self.resolution = 2 * self.resolution + 1
            self.outline = periods_of([self.outline], self.resolution)

    def sort(self, tidy: Tidy) -> None:
        """Make the events ready to be looked up, once ``tidy`` has seen all those of each key."""
        for file in self.by_column.values():
            file.sort(tidy)
        self.events = self.events[self.events[:, TIME].argsort(kind="stable")]
        self.times = self.events[:, TIME].copy()

    def has(self, keys: Events, last: int = FOREVER) -> Flags:
        """Mark the first entity's keys that have an event up to a time."""
        return self.by_column[ENTITY].has(keys, last)

    def _sampled(self, events: Events) -> Events:
        pairs = windows.combined(events[:, ENTITY] | 1, events[:, TIME] | 1)
        return events[pairs.view(np.uint64) < self.share * 2.0**64]
