"""A summary, with the words in which every section names its outcomes, actions and baselines."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bottomline.report.charts import Axis
from bottomline.report.numbers import capitalized, money, number, rows
from bottomline.report.summary import Figures

BASELINES = {
    "today": "the current rule",
    "likeliest": "predicting the most probable outcome",
    "no_model": "the no-model baseline",
}


class ActionWords(NamedTuple):
    """An action as a heading, as done to one row, as done to every row, and as a row's state."""

    name: str
    doing: str
    always: str
    done: str


class Terms(NamedTuple):
    """The words that depend on whether the actions change the outcome."""

    subject: str
    realized: str
    acted_on: str
    share_acted_on: str


OF_PREDICTIONS = Terms("predicting", "actual", "are flagged", "Share of rows flagged")
OF_EFFECTS = Terms("effects on", "measured", "get an action", "Share of rows that get an action")


class SummaryView(dict[str, Any]):
    """What a section renders from. Use ``get`` for a key that an earlier release did not write."""

    def __init__(self, summary: Mapping[str, Any]) -> None:
        super().__init__(summary)
        self.test: Figures = summary["test"]
        self.data: Figures = summary["data"]
        self.policy: Figures = summary["policy"]
        self.objective: Figures = summary["objective"]
        self.is_priced = self.test["payoff"] is not None
        # Whether the policy calibrates a user's model or score, and so trained nothing.
        self.has_own_model = self.policy.get("origin", "search") != "search"
        self.fitted_rows = "calibration rows" if self.has_own_model else "training rows"
        self.target = str(self.data["target"] or "the outcome")
        self.terms = OF_EFFECTS if self.test.get("experiment") else OF_PREDICTIONS
        if self.test.get("unseen"):
            self.terms = self.terms._replace(realized="estimated")
        self.decision = "action" if self.policy["actions"] else "quantity"
        self.better = "higher" if self.objective["greater_is_better"] else "lower"

    @property
    def holds_a_sample(self) -> bool:
        """Whether the search was given only a sample of the table."""
        used = (self.get("search") or {}).get("rows_used")
        return bool(used and used["given"] < used["table"])

    def counted(self, size: int, name: str = "") -> str:
        """Write a number of rows that a split has counted. From a sample, it is an estimate."""
        if self.holds_a_sample:
            return f"about {round(size, 2 - len(str(size))):,} {name or 'rows'}"
        return f"{size:,} {name}" if name else rows(size)

    def money(self, value: float | None) -> str:
        """Write a sum in the report's currency."""
        return money(value, self["currency"])

    def outcome(self, label: Any) -> str:
        """Name an outcome as the user does, or else as a value of the target."""
        names, data = self.get("outcome_names", {}), self.data
        if str(label) in names:
            return names[str(label)]
        if data["positive"] is not None and str(data["positive"]) in names:
            positive = names[str(data["positive"])]
            return "the other outcome" if positive.startswith(("no ", "no-")) else f"no {positive}"
        return f"{data['target']} = {label}" if data["target"] else f"outcome {label}"

    @property
    def positive(self) -> str:
        """The name of the outcome to act on, if there are two."""
        return self.outcome(self.data["positive"])

    @property
    def only_flags(self) -> bool:
        """Whether the actions are two labels, of which the second flags a row."""
        actions = self.policy["actions"]
        return self._predicts and len(actions) == 2 and actions == self.policy["outcomes"]

    @property
    def _predicts(self) -> bool:
        are_labels = {*self.policy["actions"]} == {*self.policy["outcomes"]}
        return are_labels and not self.test.get("experiment")

    def action(self, action: Any) -> ActionWords:
        """Word an action. One that is only a label flags a row, or predicts that outcome."""
        if self.only_flags and action == self.policy["actions"][1]:
            return ActionWords("flag", "flagging", "flagging every row", "flagged")
        if self.only_flags:
            return ActionWords("do not flag", "not flagging", "flagging no rows", "not flagged")
        if self._predicts:
            label = self.outcome(action)
            name, doing, done = f"predict {label}", f"predicting {label}", f"classed as {label}"
        else:
            name, doing, done = str(action), f"choosing '{action}'", f"given '{action}'"
        return ActionWords(name, f"{doing} for", f"always {doing}", done)

    def baseline(self, key: str | None = None) -> str:
        """Name the baseline that has this key, or else the one that the headline is against."""
        key, actions = key or self.test["yardstick"], self.policy["actions"]
        if key in BASELINES:
            return BASELINES[key]
        if key == "forecast":
            return "taking the forecast as certain" if actions else "ordering the forecast"
        return self._constant(key) + " within the rules" * bool(self.test.get("business_rules"))

    def _constant(self, key: str) -> str:
        actions = self.policy["actions"]
        if (action := {f"always_{one}": one for one in actions}.get(key)) is None:
            value = float(key.removeprefix("always_"))
            what = "a quantity of" if self.objective["quantity"] else "predicting"
            what = "ordering up to" if (self.objective["quantity"] or {}).get("on_hand") else what
            return f"{what} {number(int(value) if value.is_integer() else value)} for every row"
        arms = (self.test.get("experiment") or {}).get("arms", ())
        is_partial = any(one["impossible"] for one in arms if one["action"] == action)
        unseen = self.test.get("unseen") or {"unmeasured": 0}
        if unseen["unmeasured"] and action not in unseen["hiding"]:
            return self.action(action).always + " where an outcome could be seen"
        return self.action(action).always + " where that was possible" * is_partial

    @property
    def baseline_kind(self) -> str:
        """The kind of baseline that the headline is against."""
        return BASELINES["today"] if self.test["today"] else "the best simple rule"

    @property
    def strategies(self) -> list[Figures]:
        """The figures of the policy and of each baseline, each with its ``name``."""
        baselines = self.test["baselines"].items()
        others = [one | {"name": capitalized(self.baseline(key))} for key, one in baselines]
        return [self.test | {"name": "This policy", "chosen": True}, *others]

    @property
    def gain_axis(self) -> Axis:
        """The axis of any chart of the gain."""
        return Axis(f"Gain over {self.baseline()}", "money", [0])
