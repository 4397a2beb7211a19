"""Which test rows are not new to a policy, and so prove no gain."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import linked_rows, merged
from bottomline.data.frames import Flags, column
from bottomline.data.roles import Roles
from bottomline.data.split_keys import SplitKeys
from bottomline.policy.policy import Policy


class Overlap(NamedTuple):
    """Marks on the test rows, by the reason why a model finds them easier than new rows."""

    training_rows: Flags
    shared_group: Flags
    not_later: Flags
    unknown: Flags

    @property
    def any(self) -> Flags:
        """Marks the rows that are not new, for any reason."""
        return self.training_rows | self.shared_group | self.not_later | self.unknown

    def counts(self) -> dict[str, int]:
        """Count the rows of each reason, each row under the first that applies to it."""
        counted, counts = np.zeros(len(self.any), dtype=bool), {}
        for reason, marked in self._asdict().items():
            counts[reason] = int((marked & ~counted).sum())
            counted |= marked
        return counts


def find_overlap(
    policy: Policy, test: Dataset, training: Dataset | None
) -> tuple[Overlap, Dataset]:
    """Mark the test rows that are not new. Also return them with the groups that this shows."""
    summary, roles = policy.metadata.training, policy.metadata.roles
    keys, seen = test.split_keys, policy.predictor.features.needed
    for name in seen:
        column(test.frame, name, "The model")
    copies, earlier, unknown = np.zeros((3, len(test)), dtype=bool)
    shared = summary.shares_a_group(test, roles)
    digests = summary.digests_of(test.frame, seen)
    matching = summary.matches(digests)
    near = np.any([copies, *(one.matches(test.frame) for one in summary.near_copies)], axis=0)
    if summary.last_time is not None and roles.time in test.frame:
        times = SplitKeys.of(test.frame[roles.time], None, None, may_be_missing=True).times
        earlier = np.asarray(times) <= summary.last_time
        # A later row is new, however like an earlier one it is.
        matching, near = matching & earlier, near & earlier
    if summary.are_training_rows(int(matching.sum()), len(test), int(digests.sum(dtype=np.uint64))):
        copies = matching
        unknown[:] = summary.hides_training_rows(np.average(matching, weights=test.weights))
    copies = copies | near
    if training is None or training.split_keys.each_stands_alone:
        return Overlap(copies, shared, earlier, unknown), test

    others = {roles.id, *policy.predictor.features.derived}
    names = [name for name in training.frame if name in test.frame and name not in others]
    both = pd.concat([training.frame[names], test.frame[names]], ignore_index=True)
    outcomes, size = np.append(training.outcomes, test.outcomes), len(training)
    features = [name for name in names if name in seen or name == roles.time]
    exempt = [*roles.trusted("identifier"), *roles.recurring, *policy.problem.known_after]
    if (links := linked_rows(both, features, outcomes, exempt)) is not None:
        if np.isin(links[size:], links[:size]).any():
            # The split parted copies. Among coarse rows it is unknown which, so take it as random.
            mixed = np.random.default_rng(0).permutation(len(both))
            again = linked_rows(both.iloc[mixed], features, outcomes[mixed], exempt)
            links = links if again is None else again[np.argsort(mixed)]
        linked = np.isin(links[size:], links[:size])
        copies = copies | (linked & np.isin(digests, summary.digests_of(training.frame, seen)))
        shared = shared | linked
        test = replace(test, split_keys=replace(keys, groups=merged([keys.groups, links[size:]])))
    return Overlap(copies, shared, earlier, unknown), test


def for_interval(policy: Policy, roles: Roles, frame: pd.DataFrame) -> Roles:
    """Return the roles by which test rows are linked. Here, an entity may link its rows too."""
    features = policy.predictor.features
    hidden = tuple(name for name in frame.columns if name not in features.needed)
    return replace(roles, hidden=hidden, entities=(), keys=(), derived=tuple(features.derived))
