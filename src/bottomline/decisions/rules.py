"""The three rules that turn probabilities into actions."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self, cast

import numpy as np

from bottomline.data.frames import Codes, Floats
from bottomline.decisions.prospects import Prospects, best_actions
from bottomline.objectives import BinaryClassificationObjective, Objective

RuleName = Literal["expected_value", "threshold", "objective"]
Decision = Literal["auto", RuleName]


@dataclass(frozen=True)
class Rule:
    """A way to decide, with whatever was tuned for it.

    ``expected_value`` takes the action whose expected payoff is highest once the ``charges`` are
    paid, and the first of those that tie.
    ``threshold`` flags where the probability exceeds the threshold. With more than two outcomes
    there is one for each, and the outcome whose probability is the largest multiple of it wins.
    ``objective`` asks the objective's ``decision_function``.

    Each limit has a place in ``prices``, for what a row of it is worth, and in ``charges``, for the
    table by action and outcome that levies that price. ``shares`` are the actions' out of fold.
    """

    name: RuleName
    threshold: float | list[float] | None = None
    prices: list[float | None] = field(default_factory=list)
    charges: list[Any] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)

    def __str__(self) -> str:
        return self.name + (f" {self.threshold:.4g}" if isinstance(self.threshold, float) else "")

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as a policy stores it."""
        of_limits = {"prices": self.prices, "charges": self.charges}
        return {"name": self.name, "threshold": self.threshold, **of_limits, "shares": self.shares}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Undo ``to_dict``."""
        return cls(*(saved[key] for key in ("name", "threshold", "prices", "charges", "shares")))

    def charged(self, payoffs: Floats) -> Floats:
        """Return payoffs less what the limits charge."""
        return payoffs - np.sum(self.charges, axis=0) if self.charges else payoffs

    def apply(self, objective: Objective, prospects: Prospects) -> Codes:
        """Return each row's action."""
        probability, frame, payoffs = prospects
        if self.threshold is None:
            assert payoffs is not None
            return best_actions(self.charged(payoffs), probability)
        if isinstance(self.threshold, list):
            return (probability / self.threshold).argmax(axis=1)
        if self.name == "objective":
            own = cast(BinaryClassificationObjective, objective)
            own.check_rule(frame, self.threshold)
            return own.decider(probability, frame)(self.threshold)
        return probability > self.threshold
