"""From what a user passes to ``fit``, to parsed and checked rows and their features."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Name, as_frame, as_series, column
from bottomline.data.labels import Label, Labels, as_labels
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema
from bottomline.models.features import Needs
from bottomline.models.learners import Learner
from bottomline.models.preparation import Preparation
from bottomline.objectives import Objective
from bottomline.objectives.payoffs import has_payoffs


@dataclass(frozen=True)
class TrainingData:
    """The rows, how they were read, and what each column is for.

    ``counted`` are the columns that a position in a learner's setting counts.
    """

    cases: Cases
    labels: Labels
    schema: Schema
    roles: Roles
    counted: list[Name]
    target: Name | None

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        *,
        objective: Objective,
        learner: Learner,
        roles: Roles,
        positive: Label | None,
        gap: Any,
        formats: Mapping[str, str | None],
        text: Collection[Name],
    ) -> Self:
        """Parse the columns, and find the rows' times and groups."""
        frame, y = as_frame(X), as_labels(y, positive)
        roles.check(frame)
        for name in text:
            column(frame, name, "`text`")
        labels = objective.labels_of(y, positive)
        cases = Cases.gather(frame, labels.encode(y), as_series(sample_weight))
        counted = [name for name in roles.features(frame) if name != roles.id]
        roles = roles.hiding_arguments(frame, y, sample_weight, groups)
        priced = {*objective.columns} if has_payoffs(objective) else set()
        own_encoder = learner.needs.text == "as_is"
        schema, frame = Schema.infer(
            frame,
            formats,
            text=text,
            verbatim={n for n in counted if own_encoder and str(n) not in priced},
            plain={n for n in frame.columns if str(n) in priced or n in roles.confirmed},
            unused={n for n in roles.hidden if str(n) not in priced and n != roles.time},
        )
        roles = roles.with_inferred_time(frame, cases.outcomes)
        order = roles.order(frame, cases.outcomes, groups, gap)
        expected = [*roles.confirmed]
        if order.times is not None:
            expected += schema.with_own_categories(
                frame, order.times > np.quantile(order.times, 0.75)
            )
        if order.groups is not None:
            expected += schema.with_own_categories(frame, order.groups % 4 == 0)
        schema = schema.allowing_new(expected)
        return cls(replace(cases, frame=frame, order=order), labels, schema, roles, counted, y.name)

    def preparation(self, learner: Learner, *, as_in_format_1: bool = False) -> Preparation:
        """Decide what the learner gets of each column.

        A journal of format 1 holds trials on columns in the table's order, with yes and no as
        categories. Its search goes on in that form.
        """
        frame, roles = self.cases.frame, self.roles
        needs = self._by_name(replace(learner.needs, reads_words=not as_in_format_1))
        keep = roles.confirmed if learner.built_in else None
        preparation = Preparation.learn(frame, roles.hidden, needs, keep)
        if roles.time is not None:
            preparation = preparation.without_trend(frame, roles.time, roles.confirmed)
        return (
            preparation.sorted_by_name() if learner.built_in and not as_in_format_1 else preparation
        )

    def _by_name(self, needs: Needs) -> Needs:
        by_position = dict(enumerate(self.counted))
        named = [
            by_position.get(int(n), n) if isinstance(n, Integral) else n for n in needs.categories
        ]
        return replace(needs, categories=named)
