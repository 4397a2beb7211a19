"""The policy: everything that it takes to decide a new row."""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Floats
from bottomline.data.labels import Labels
from bottomline.decisions.folder import PolicyReader, PolicyWriter
from bottomline.decisions.rules import Rule, expected_payoffs
from bottomline.errors import InputError
from bottomline.models.blend import Blend
from bottomline.models.calibration import Calibration
from bottomline.models.learners import BUILT_IN, Learner, Model
from bottomline.models.preparation import Feature, Preparation
from bottomline.objectives import Objective
from bottomline.objectives.payoffs import earned, has_payoffs
from bottomline.objectives.registry import build_objective, describe_objective


@dataclass(frozen=True, repr=False)
class Policy:
    """Column preparation, models, calibration, a rule and an objective, as one thing.

    A row gets the same decision alone, in a batch and after reloading. A search makes a policy:
    see ``BayesSearchCV.policy_`` and ``load_policy``.
    """

    preparation: Preparation
    blend: Blend
    calibration: Calibration
    rule: Rule
    objective: Objective

    def __repr__(self) -> str:
        return f"Policy({self.objective.name}, {self.rule}, {self.blend})"

    @property
    def labels(self) -> Labels:
        """The two labels, and which is positive."""
        return self.blend.labels

    def decide(self, X: Any) -> pd.DataFrame:
        """Decide each row.

        Returns
        -------
        DataFrame
            On ``X``'s index: ``probability`` of the positive label, ``decision`` in the user's
            labels, and that decision's ``expected_payoff`` (NaN if the objective has no payoffs).
        """
        frame = self.preparation.name_columns(X)
        probability = self._probability(frame)
        if has_payoffs(self.objective):
            by_action = expected_payoffs(self.objective, probability, frame)
            flags = self._flags(probability, frame, by_action)
            expected = earned(by_action, flags)
        else:
            flags, expected = self._flags(probability, frame), np.full(len(frame), np.nan)
        decisions = self.labels.decode(flags)
        return pd.DataFrame(
            {"probability": probability, "decision": decisions, "expected_payoff": expected},
            index=frame.index,
        )

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's decision, in the user's labels."""
        return self.labels.decode(self.assess(X)[1])

    def predict_proba(self, X: Any) -> Floats:
        """Return the calibrated probabilities that the rule uses, a column for each class."""
        return self.labels.by_class(self._probability(self.preparation.name_columns(X)))

    def assess(self, X: Any) -> tuple[Floats, Flags]:
        """Return each row's probability of being positive, and whether it is flagged."""
        frame = self.preparation.name_columns(X)
        probability = self._probability(frame)
        return probability, self._flags(probability, frame)

    def cases(self, X: Any, y: Any, sample_weight: Any = None) -> Cases:
        """Line up rows with their outcomes, and check that the objective can score them."""
        cases = Cases.gather(self.preparation.name_columns(X), self.labels.encode(y), sample_weight)
        self.objective.check_rows(cases)
        return cases

    def prepare(self, X: Any) -> Any:
        """Return the columns as the models, and so ``best_estimator_``, take them."""
        return self.preparation.apply(self.preparation.name_columns(X)).copy()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy to a folder. One already there stays whole until this one is."""
        writer = PolicyWriter()
        models = [
            {
                "learner": model.learner.name,
                "file": writer.add("model", model.learner.suffix, model.learner.dump(model.fitted)),
                "positive_column": model.column,
                "weight": weight,
            }
            for model, weight in zip(self.blend.models, self.blend.weights, strict=True)
        ]
        objective = describe_objective(self.objective) or {
            "file": writer.add("objective", Learner.suffix, Learner.dump(self.objective))
        }
        description = {
            "labels": asdict(self.labels),
            "objective": objective,
            "rule": asdict(self.rule),
            "calibration": asdict(self.calibration),
            "models": models,
            "preparation": asdict(self.preparation),
        }
        writer.write(Path(path), description)

    def _flags(
        self, probability: Floats, frame: pd.DataFrame, expected: Floats | None = None
    ) -> Flags:
        if not len(frame):
            return np.zeros(0, dtype=bool)
        return self.rule.apply(self.objective, probability, frame, expected)

    def _probability(self, frame: pd.DataFrame) -> Floats:
        features = self.preparation.apply(frame)
        if not len(frame):
            return np.zeros(0)
        return self.calibration.apply(self.blend.probability(features))


def load_policy(path: str | PathLike[str]) -> Policy:
    """Open a policy that ``Policy.save`` or ``kedro run`` wrote.

    A user's own objective or estimator is stored as a pickle, and opening a pickle runs code:
    load only policies that you trust.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_breast_cancer
    >>> from bottomline import BayesSearchCV
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> search = BayesSearchCV(n_iter=1, random_state=0, verbose=False).fit(X, y)
    >>> with TemporaryDirectory() as folder:
    ...     search.policy_.save(folder)
    ...     load_policy(folder).decide(X).equals(search.policy_.decide(X))
    True
    """
    reader = PolicyReader(Path(path))
    try:
        return _assemble(reader)
    except (KeyError, TypeError) as error:
        raise reader.damaged(f"its description is incomplete ({error})") from error
    except ImportError as error:
        raise InputError(
            f"The policy in {path} uses a class of your own, which cannot be imported: {error}. "
            "Make that module importable."
        ) from error


def _assemble(reader: PolicyReader) -> Policy:
    saved = reader.description
    learners: dict[str, type[Learner]] = {Learner.name: Learner, **BUILT_IN}
    models = []
    for entry in saved["models"]:
        learner = learners[entry["learner"]]
        fitted = learner.load(reader.read(entry["file"]))
        models.append(Model(learner, fitted, entry["positive_column"]))
    labels = Labels(tuple(saved["labels"]["classes"]), saved["labels"]["positive"])
    features = [Feature(**feature) for feature in saved["preparation"]["features"]]
    objective = saved["objective"]
    return Policy(
        Preparation(**saved["preparation"] | {"features": features}),
        Blend(models, [entry["weight"] for entry in saved["models"]], labels),
        Calibration(**saved["calibration"]),
        Rule(**saved["rule"]),
        Learner.load(reader.read(objective["file"]))
        if "file" in objective
        else build_objective(objective["type"], objective["arguments"]),
    )
