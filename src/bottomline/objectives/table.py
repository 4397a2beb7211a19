"""The objective for any actions and any outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.labels import Label, Labels, as_labels, encode, index_of
from bottomline.data.numeric_labels import NumericLabels
from bottomline.errors import InputError, hint, listing
from bottomline.objectives.base import Objective
from bottomline.objectives.numeric_payoffs import OUTCOME, ActionFormulas
from bottomline.objectives.payoffs import Payoff, PayoffMatrix, Scorer, as_payoff

MAX_ACTIONS = 50


@dataclass
class PayoffTable(Objective):
    """The mean payoff per row, from what each action earns under each outcome.

    Parameters
    ----------
    table : dict
        ``{action: {outcome: payoff}}``. The outcomes are the target's labels. A payoff is a number
        or a formula over columns; gains are positive, costs negative, and one left out is 0.
        For a numeric target, give ``{action: formula}``, in which ``outcome`` is the target.
    spend : dict, optional
        ``{action: amount}``, for a limit or a budget on spend. An amount is a number or a formula
        over columns, and one left out is 0. The payoffs must already include it as a cost.
        One that depends on the outcome is written as a payoff is, as in ``{"coupon": {1: 5}}``,
        and counts at its expected value.
    hides_outcome : list of actions, optional
        The actions after which nobody sees the outcome, such as declining a loan. The target may
        then be missing.

    Examples
    --------
    >>> import pandas as pd
    >>> table = PayoffTable(
    ...     {
    ...         "approve": {"fraud": "-amount"},
    ...         "review": {"ok": -5, "fraud": "-5 - 0.1 * amount"},
    ...         "decline": {"ok": "-0.2 * amount"},
    ...     }
    ... )
    >>> table.score(["fraud", "ok"], ["review", "decline"], pd.DataFrame({"amount": [100, 50]}))
    -12.5
    >>> PayoffTable({"keep": "200 - outcome", "pass on": 50}).score([30, 900], ["keep", "pass on"])
    110.0
    """

    table: Mapping[Any, Any]
    spend: Mapping[Any, Any] | None = None
    hides_outcome: Sequence[Any] | None = None

    name = "Payoff table"

    def __post_init__(self) -> None:
        try:
            given = {_plain(action): row for action, row in dict(self.table).items()}
            read = _formula if any(isinstance(row, str) for row in given.values()) else _by_label
            self.table = {action: read(row) for action, row in given.items()}
        except (TypeError, ValueError):
            raise InputError(
                "A payoff table maps each action to its payoffs by outcome: "
                "{approve: {fraud: -100}, decline: {ok: -20}}. For a numeric outcome, it maps "
                "each action to one formula: {keep: premium - outcome, pass on: 50}."
            ) from None
        if joined := [name for name, row in given.items() if row is None and ":" in str(name)]:
            raise InputError(f"{joined[0]!r} has no payoff. Put a space after the colon.")
        if not 2 <= len(self.table) <= MAX_ACTIONS:
            raise InputError(
                f"The payoff table has {len(self.table)} action(s). Give 2 to {MAX_ACTIONS}, "
                "and one that earns nothing as {}."
            )
        _check_distinct([*self.table], "actions")
        _check_distinct(self._outcomes, "outcomes")
        if self.spend is not None:
            self.spend = _by_action(self.spend, [*self.table])
        if self.hides_outcome is not None:
            self.hides_outcome = _hiding(self.hides_outcome, [*self.table])
        if not self.payoff_matrix().reads_outcome and self.is_numeric:
            raise InputError(
                "No formula of the payoff table uses `outcome`, which is what a formula calls a "
                "numeric target. For labels, write {action: {label: payoff}}."
            )

    @property
    def is_numeric(self) -> bool:
        """Whether each action has one formula of a numeric outcome."""
        return not any(isinstance(row, Mapping) for row in self.table.values())

    @property
    def hidden_actions(self) -> tuple[Label, ...]:
        """The actions after which nobody sees the outcome."""
        return tuple(self.hides_outcome or ())

    def payoff_matrix(self) -> PayoffMatrix:
        """Return the payoffs, by action and outcome."""
        spends = {a: self.spend.get(a, 0) for a in self.table} if self.spend is not None else None
        spend = self._matrix(spends, "spend") if spends else None
        return replace(self._matrix(self.table, "payoff"), spend=spend)

    def scorer(self, dataset: Dataset) -> Scorer:
        """Prepare to score many sets of decisions on the same rows."""
        return self.payoff_matrix().scorer(dataset, float(dataset.weights.sum()))

    def action_names(self, labels: Labels) -> tuple[Label, ...]:
        """Return the actions' names, in the order of their codes."""
        return tuple(self.table)

    def align_labels(
        self, labels: Labels, dataset: Dataset | None, first: Label | None = None
    ) -> Self:
        """Return the table in the spelling and order of the labels, its passing action first.

        Of two outcomes, an action passes a row if it earns most on the negative ones. That is seen
        from ``dataset``. Without any, ``first`` must name it.
        """
        if self.is_numeric:
            return self
        rows = self._respelled(labels)
        if labels.positive is not None:
            passing = first if dataset is None else _passing(type(self)(rows), labels, dataset)
            if passing not in rows:
                raise InputError(
                    "It takes rows to see which of these actions passes a row and which flags it. "
                    "Pass the search's `out_of_fold_` table as `out_of_fold`."
                )
            rows = {passing: rows[passing]} | rows
        return replace(self, table=rows)

    def for_experiment(self, labels: Labels, actions: Sequence[Label]) -> Self:
        """Return the table in the spelling of the labels, with these actions in this order."""
        if self.hides_outcome:
            raise InputError(
                "With `treatment`, every action has an outcome. Remove that or `hides_outcome`."
            )
        rows = [*self.table.values()] if self.is_numeric else self._rows_for(labels)
        places = [index_of(action, [*self.table]) for action in actions]
        if None in places or len(rows) != len(actions):
            raise InputError(
                f"The payoff table has the actions {listing(self.table)}, but the experiment had "
                f"{listing(actions)}. Give a payoff for each of those, and for no other."
            )
        ordered = [rows[place] for place in places if place is not None]
        return type(self)(dict(zip(actions, ordered, strict=True)), self.spend)

    def check_rows(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if the rows lack an amount, or if a spend is negative."""
        super().check_rows(dataset)
        if spend := self.payoff_matrix().spend:
            for action, spends in zip(self.table, spend.realized(dataset).T, strict=True):
                if spends.min() < 0:
                    raise InputError(
                        f"The spend of {action!r} is negative. Give it without a minus."
                    )

    def arguments(self) -> dict[str, Any]:
        """Return the table as pairs, so that JSON keeps their order and their names' types."""
        spend = {} if self.spend is None else {"spend": _as_pairs(self.spend)}
        hiding = {"hides_outcome": self.hides_outcome} if self.hides_outcome else {}
        return {"table": _as_pairs(self.table)} | spend | hiding

    def score(
        self, y_true: Any, y_predicted: Any, X: Any = None, sample_weight: Any = None
    ) -> float:
        """Score actions, given by name, against outcomes. Rows match by position."""
        self.validate_inputs(y_true, y_predicted)
        if self.is_numeric:
            outcomes = NumericLabels().encode(y_true)
        else:
            outcomes = encode(as_labels(y_true), self._outcomes, "`y_true`")
        actions = encode(as_labels(y_predicted), [*self.table], "`y_predicted`")
        return self.scorer(Dataset.from_xy(X, outcomes, sample_weight))(actions, np.zeros(0))

    def _matrix(self, amounts: Mapping[Label, Any], what: str) -> PayoffMatrix:
        """Read each action's amounts. One that names no outcome is the same under each."""
        if self.is_numeric:
            named = amounts.items()
            return ActionFormulas(
                [[as_payoff(f"The {what} of {a!r}", one, OUTCOME)] for a, one in named]
            )
        outcomes, rows = self._outcomes, []
        for action, given in amounts.items():
            row = [0 if isinstance(given, Mapping) else given] * len(outcomes)
            for name, amount in given.items() if isinstance(given, Mapping) else ():
                if (place := index_of(name, outcomes)) is None:
                    raise InputError(
                        f"The {what} of {action!r} names {name!r}, which is no outcome of the "
                        f"table. {hint(name, outcomes)}"
                    )
                row[place] = amount
            names = (f"The {what} of {action!r} for {one!r}" for one in outcomes)
            rows.append([*map(as_payoff, names, row)])
        return PayoffMatrix(rows)

    @property
    def _outcomes(self) -> list[Label]:
        rows = (row for row in self.table.values() if isinstance(row, Mapping))
        return [*dict.fromkeys(outcome for row in rows for outcome in row)]

    def _respelled(self, labels: Labels) -> dict[Any, dict[Label, Payoff]]:
        """Return the table with the labels spelled as in y, also where they name the actions."""
        places = [index_of(action, labels.outcomes) for action in self.table]
        are_labels, rows = None not in places and len(places) == len(labels.outcomes), {}
        for action, row, place in zip(self.table, self._rows_for(labels), places, strict=True):
            # YAML reads an action called yes as true.
            respell = are_labels or isinstance(action, bool)
            rows[labels.outcomes[place] if respell and place is not None else action] = row
        return {label: rows[label] for label in labels.outcomes} if are_labels else rows

    def _rows_for(self, labels: Labels) -> list[dict[Label, Payoff]]:
        """Return each action's payoffs by label, with 0 for each one that was left out."""
        outcomes = {name: index_of(name, labels.outcomes) for name in self._outcomes}
        if unknown := [name for name, place in outcomes.items() if place is None]:
            raise InputError(
                f"The payoff table has the outcome {unknown[0]!r}, which is not a label of the "
                f"target. Write {{action: {{outcome: payoff}}}}. {hint(unknown[0], labels.classes)}"
            )
        keys = {
            labels.outcomes[place]: name for name, place in outcomes.items() if place is not None
        }
        if missing := [label for label in labels.outcomes if label not in keys]:
            raise InputError(
                f"The payoff table says nothing of the outcome {missing[0]!r}. "
                "Give it a payoff under some action, even if that is 0. If it means that the "
                "outcome is not known, leave the target empty in those rows."
            )
        return [
            {label: row.get(keys[label], 0) for label in labels.outcomes}
            for row in self.table.values()
        ]


def _passing(table: PayoffTable, labels: Labels, dataset: Dataset) -> Label:
    """Return the action that earns most on the negative rows, and then least on the positive."""
    money, actions = table.payoff_matrix().realized(dataset), tuple(table.table)
    if actions == labels.outcomes and money.min() >= 0:
        return actions[0]  # If errors pay best here, costs were typed as gains, which is refused.
    on_negatives, on_positives = money[~dataset.positive].sum(0), money[dataset.positive].sum(0)
    return actions[np.lexsort((on_positives, -on_negatives))[0]]


def _by_action(given: Any, actions: Sequence[Label]) -> dict[Label, Any]:
    """Return the spends under the table's own names for the actions."""
    if not isinstance(given, Mapping | list):
        raise InputError(f"`spend` is {given!r}. Give each action's: {{{actions[-1]}: {given}}}.")
    spends = {}
    for name, amount in dict(given).items():
        if (place := index_of(_plain(name), actions)) is None:
            raise InputError(f"`spend` names {name!r}, which is no action. {hint(name, actions)}")
        read = _by_label if isinstance(amount, Mapping | list) else _plain
        spends[actions[place]] = read(amount)
    return spends


def _hiding(given: Any, actions: Sequence[Label]) -> list[Label]:
    """Return the actions that hide the outcome, under the table's own names for them."""
    places = set()
    for name in given if isinstance(given, list | tuple | set) else [given]:
        if (place := index_of(name, actions)) is None:
            advice = hint(name, actions)
            raise InputError(f"`hides_outcome` names {name!r}, which is no action. {advice}")
        places.add(place)
    if len(places) == len(actions):
        raise InputError("`hides_outcome` names every action. Leave out those that show it.")
    return [actions[place] for place in sorted(places)]


def _by_label(given: Any) -> dict[Label, Payoff]:
    return {_plain(name): payoff for name, payoff in dict(given or {}).items()}


def _formula(given: Any) -> Any:
    return _plain(given or 0)


def _as_pairs(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    return [[name, _as_pairs(one)] for name, one in given.items()]


def _plain(name: Any) -> Label:
    name = name.item() if isinstance(name, np.generic) else name
    if not isinstance(name, bool | int | float | str):
        raise TypeError(name)
    return name


def _check_distinct(names: Sequence[Label], what: str) -> None:
    for place, name in enumerate(names):
        if (earlier := index_of(name, names[:place])) is not None:
            raise InputError(
                f"The payoff table's {what} {listing([names[earlier], name])} read alike. "
                "Spell them one way, or rename one."
            )
