"""Finding a table's row by its key, in memory or in temporary files."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags
from bottomline.features.event_files import KeyedFile
from bottomline.features.related.features import Field, RelatedFeatures, Values
from bottomline.features.windows import Events

# In a file, the key follows a time that is not used, and the values follow the key.
KEY = 1


class LookUp(NamedTuple):
    """Rows by their ``keys``. Each of the ``values`` ends on a missing one, for any other key.

    Those rows take the place of any in the ``files``, as a later file's do of an earlier one's.
    """

    keys: pd.Index
    values: Values
    files: tuple[KeyedFile, ...] = ()

    @classmethod
    def of(cls, keys: Events, values: Values, earlier: Self | None) -> Self:
        """Index rows, which take the place of any ``earlier`` ones with their keys."""
        if earlier:
            keys = np.append(earlier.keys, keys)
            values = {key: np.append(earlier.values[key][:-1], one) for key, one in values.items()}
        kept = (keys != 0) & ~pd.Index(keys).duplicated("last")
        ended = {key: np.append(one[kept], key.missing) for key, one in values.items()}
        return cls(pd.Index(keys[kept]), ended, earlier.files if earlier else ())

    @classmethod
    def in_file(cls, file: KeyedFile, fields: Iterable[Field], earlier: Self | None) -> Self:
        """Do the same for a sorted file, which has the values of these fields."""
        none = np.zeros(0, np.int64)
        held = earlier or cls.of(none, dict.fromkeys(fields, none), None)
        kept = ~file.has(held.keys.to_numpy())
        values = {key: one[np.append(kept, True)] for key, one in held.values.items()}
        return cls(held.keys[kept], values, (*held.files, file))

    def at(self, keys: Events) -> Values:
        """Return the values of the row that each key has."""
        if self.files:
            return self._in_memory(keys).at(keys)
        if len(keys) == 1:  # pandas takes far longer over an array.
            places = [self.keys.get_loc(keys[0]) if keys[0] in self.keys else -1]
        else:
            places = self.keys.get_indexer(keys)
        return {key: one[places] for key, one in self.values.items()}

    def has(self, keys: Events) -> Flags:
        """Mark the keys that have a row."""
        return np.asarray(self._in_memory(keys).keys.get_indexer(keys) >= 0)

    def _in_memory(self, keys: Events) -> Self:
        """Return a look-up without files, which has at least the rows of these keys."""
        if not self.files:
            return self
        own = keys[self.keys.get_indexer(keys) >= 0]
        held = as_rows(own, self._replace(files=()).at(own).values())
        rows = np.concatenate([*(one.rows_of(keys) for one in self.files), held])
        return self.of(rows[:, KEY], dict(zip(self.values, rows.T[KEY + 1 :], strict=True)), None)


def looked_up(
    features: RelatedFeatures, look_ups: Mapping[str, LookUp], name: str | None, values: Values
) -> Values:
    """Add to the values of a table's rows those of the look-ups that join it."""
    for table in (one for one in features.children(name) if one.time is None):
        found = look_ups[table.name].at(values[table.link])
        values = values | looked_up(features, look_ups, table.name, found)
    return values


def as_rows(keys: Events, values: Iterable[Events]) -> Events:
    """Lay a look-up's rows out as its file has them."""
    return np.column_stack([np.zeros_like(keys), keys, *values])


def file_for(fields: int) -> KeyedFile:
    """Return an empty file for the rows of a look-up with so many fields."""
    return KeyedFile(KEY + 1 + fields, KEY)
