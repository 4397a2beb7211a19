"""A policy's parts to and from ``policy.json`` and the files beside it."""

from dataclasses import asdict, replace
from typing import Any

from bottomline.data.labels import Labels
from bottomline.decisions.estimates import CellEstimate, Estimates
from bottomline.decisions.folder import PolicyReader, PolicyWriter
from bottomline.decisions.out_of_fold import Stamp
from bottomline.decisions.rules import Rule
from bottomline.decisions.stand_ins import StandIns
from bottomline.decisions.terms import Terms
from bottomline.errors import InputError
from bottomline.models.blend import Blend
from bottomline.models.calibration import Calibration
from bottomline.models.features import Feature
from bottomline.models.learners import BUILT_IN, Learner, Model
from bottomline.models.preparation import Preparation
from bottomline.models.regression import Regression
from bottomline.objectives import Objective
from bottomline.objectives.limits import Limit
from bottomline.objectives.registry import BUILT_IN as OBJECTIVES
from bottomline.objectives.registry import describe_objective

Saved = dict[str, Any]


def describe(policy: Any, writer: PolicyWriter) -> Saved:
    """Hand a policy's files to the writer, and return the description that names them."""
    terms, blend = policy.terms, policy.blend
    return {
        "labels": asdict(terms.labels),
        "objective": describe_objective(terms.objective)
        or {"file": writer.add("objective", Learner.suffix, Learner.dump(terms.objective))},
        "actions": terms.actions,
        "limits": [asdict(limit) for limit in terms.given_limits],
        "known_after": terms.known_after,
        "decision": terms.decision,
        "rule": asdict(policy.rule),
        "calibration": asdict(policy.calibration),
        "models": [
            {
                "learner": model.learner.name,
                "file": writer.add("model", model.learner.suffix, model.learner.dump(model.fitted)),
                "positive_column": model.column,
                "weight": weight,
            }
            for model, weight in zip(blend.models, blend.weights, strict=True)
        ],
        "preparation": asdict(policy.preparation),
        "estimates": _describe_estimates(policy.estimates, writer),
        "out_of_fold": policy.stamp._asdict(),
        "record": policy.record,
    }


def assemble(reader: PolicyReader, own: Objective | None, *, trust: bool) -> Saved:
    """Return the parts of the policy that a reader has opened, by their names in ``Policy``."""
    saved = reader.description
    pickled = ["an estimator"] * any(one["learner"] == Learner.name for one in saved["models"])
    pickled += ["an objective"] * ("file" in saved["objective"] and own is None)
    if pickled and not trust:
        raise InputError(
            f"The policy in {reader.folder} holds {' and '.join(pickled)} of its maker's own, and "
            "opening that runs code. If you trust them, use load_policy(path, trust=True)."
        )
    learners: dict[str, type[Learner]] = {Learner.name: Learner, **BUILT_IN}
    models = []
    for entry in saved["models"]:
        learner = learners[entry["learner"]]
        fitted = learner.load(reader.read(entry["file"]))
        models.append(Model(learner, fitted, entry["positive_column"]))
    labels = Labels(**saved["labels"] | {"classes": tuple(saved["labels"]["classes"])})
    stored, line = saved["objective"], saved["calibration"]
    if "file" not in stored:
        objective = OBJECTIVES[stored["type"]](**stored["arguments"])
    elif own is None:
        objective = Learner.load(reader.read(stored["file"]))
    else:
        objective = own.arranged(labels, None, saved["actions"][0])
    return {
        "preparation": _preparation(saved["preparation"]),
        "blend": Blend(models, [entry["weight"] for entry in saved["models"]], labels),
        "calibration": Calibration(line["slope"], tuple(line["intercepts"])),
        "terms": Terms(
            objective,
            labels,
            tuple(Limit(**limit) for limit in saved["limits"]),
            tuple(saved["known_after"]),
            saved["decision"],
        ),
        "rule": Rule(**saved["rule"]),
        "estimates": _estimates(saved["estimates"], reader),
        "stamp": Stamp(**saved["out_of_fold"]),
        "record": saved["record"],
        "borrows_objective": "file" in stored and own is not None,
    }


def _preparation(saved: Saved) -> Preparation:
    return replace(Preparation(**saved), features=[Feature(**one) for one in saved["features"]])


def _describe_estimates(estimates: Estimates, writer: PolicyWriter) -> Saved | None:
    def named(correction: Regression) -> Regression:
        contents = correction.dump()
        return replace(correction, trees=contents and writer.add("estimate", ".txt", contents))

    cells = [replace(cell, correction=named(cell.correction)) for cell in estimates.cells]
    return asdict(replace(estimates, cells=cells)) if cells else None


def _estimates(saved: Saved | None, reader: PolicyReader) -> Estimates:
    def cell(entry: Saved) -> CellEstimate:
        correction = Regression(**entry["correction"])
        if correction.trees:
            correction = correction.with_trees(reader.read(correction.trees))
        stand_ins = StandIns(**entry["stand_ins"])
        return replace(CellEstimate(**entry), stand_ins=stand_ins, correction=correction)

    if saved is None:
        return Estimates()
    return Estimates(_preparation(saved["preparation"]), [*map(cell, saved["cells"])])
