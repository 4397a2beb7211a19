"""Which test rows are not new to the policy, and so cannot prove a gain."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags
from bottomline.data.ordering import Order
from bottomline.data.repeats import linked_rows, merged, row_digests
from bottomline.decisions.policy import Policy


class Overlap(NamedTuple):
    """Marks on the test rows, by the reason why a model finds them easier than new rows."""

    training_rows: Flags
    shared_group: Flags
    not_later: Flags

    @property
    def any(self) -> Flags:
        """Marks the rows that are not new, for any reason."""
        return self.training_rows | self.shared_group | self.not_later

    def counts(self) -> dict[str, int]:
        """Count the rows of each reason, each row under the first that applies to it."""
        counted, counts = np.zeros(len(self.any), dtype=bool), {}
        for reason, marked in self._asdict().items():
            counts[reason] = int((marked & ~counted).sum())
            counted |= marked
        return counts


def find_overlap(policy: Policy, test: Cases, training: Cases | None) -> tuple[Overlap, Cases]:
    """Mark the test rows that are not new. Also return them with the groups that this shows."""
    summary, order, seen = policy.training, test.order, policy.preparation.seen
    copies, earlier = np.zeros((2, len(test)), dtype=bool)
    shared = summary.shares_a_group(test, policy.roles)
    digests = row_digests(test.frame, seen)
    matching = summary.matches(digests)
    if summary.last_time is not None and policy.roles.time in test.frame:
        times = Order.of(test.frame[policy.roles.time], None, None, may_be_missing=True).times
        earlier = np.asarray(times) <= summary.last_time
        matching &= earlier  # A later row is new, however like an earlier one it is.
    if summary.are_training_rows(int(matching.sum()), len(test), int(digests.sum(dtype=np.uint64))):
        copies = matching
    if training is None or training.order.each_stands_alone:
        return Overlap(copies, shared, earlier), test

    names = [name for name in training.frame if name in test.frame and name != policy.roles.id]
    both = pd.concat([training.frame[names], test.frame[names]], ignore_index=True)
    outcomes, size = np.append(training.outcomes, test.outcomes), len(training)
    features = [name for name in names if name in seen or name == policy.roles.time]
    exempt = [*policy.roles.confirmed, *policy.terms.known_after]
    if (links := linked_rows(both, features, outcomes, exempt)) is not None:
        if np.isin(links[size:], links[:size]).any():
            # The split parted copies. Among coarse rows it is unknown which, so take it as random.
            mixed = np.random.default_rng(0).permutation(len(both))
            again = linked_rows(both.iloc[mixed], features, outcomes[mixed], exempt)
            links = links if again is None else again[np.argsort(mixed)]
        linked = np.isin(links[size:], links[:size])
        copies = copies | (linked & np.isin(digests, row_digests(training.frame, seen)))
        shared = shared | linked
        test = replace(test, order=replace(order, groups=merged([order.groups, links[size:]])))
    return Overlap(copies, shared, earlier), test
