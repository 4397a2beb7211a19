"""A policy's parts to and from ``policy.json`` and the files beside it.

The keys here are the file format. They are written out, so that renaming a field in the code
cannot change a file. A change to them needs a new ``FORMAT_VERSION`` and a migration.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from typing import Any

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.labels import Labels
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema
from bottomline.decisions.estimates import CellEstimate, Estimates
from bottomline.decisions.folder import PolicyReader, PolicyWriter
from bottomline.decisions.migrations import Saved
from bottomline.decisions.out_of_fold import Stamp
from bottomline.decisions.rules import Rule
from bottomline.decisions.stand_ins import StandIns
from bottomline.decisions.terms import Terms
from bottomline.decisions.training_summary import TrainingSummary
from bottomline.errors import InputError
from bottomline.models.blend import Blend
from bottomline.models.calibration import Calibration
from bottomline.models.drift import Bins
from bottomline.models.features import Feature
from bottomline.models.learners import BUILT_IN, Learner, Model
from bottomline.models.model_check import ModelCheck
from bottomline.models.preparation import Preparation
from bottomline.models.regression import Regression
from bottomline.objectives import Objective
from bottomline.objectives.limits import Limit
from bottomline.objectives.registry import BUILT_IN as OBJECTIVES
from bottomline.objectives.registry import describe_objective
from bottomline.versions import versions


class _Record:
    """The stored keys of a flat record. ``key:field`` gives a key whose field has another name."""

    def __init__(self, make: Callable[..., Any], keys: str, tuples: str = "") -> None:
        pairs = (key.partition(":") for key in keys.split())
        self._make, self._fields = make, {key: field or key for key, _, field in pairs}
        self._tuples = tuples.split()

    def to_dict(self, record: Any) -> Saved:
        return {key: getattr(record, field) for key, field in self._fields.items()}

    def from_dict(self, saved: Mapping[str, Any], **others: Any) -> Any:
        values = {**saved, **{key: tuple(saved[key]) for key in self._tuples}}
        return self._make(**{field: values[key] for key, field in self._fields.items()}, **others)


LABELS = _Record(Labels, "classes positive assumed", tuples="classes")
COLUMN = _Record(
    ColumnSchema,
    "name kind format unit scale categories missing_as complete closed case",
    tuples="categories",
)
ROLES = _Record(Roles, "confirmed id group grouped time time_inferred", tuples="confirmed")
FEATURE = _Record(Feature, "name kind levels fill typical parts until origin raw")
PREPARATION = _Record(Preparation, "columns plain_names left_out")
MODEL = _Record(Model, "columns margins", tuples="columns")
CALIBRATION = _Record(Calibration, "slope intercepts", tuples="intercepts")
CHECKSUM = _Record(Stamp, "rows squares")
TRAINING = _Record(TrainingSummary, "base_rates total chance last_time", tuples="base_rates")
MODEL_CHECK = _Record(ModelCheck, "values outputs")
ESTIMATE = _Record(CellEstimate, "action outcome error sign")
SCENARIOS = _Record(StandIns, "columns per values shares")
REGRESSION = _Record(Regression, "origin scale most")


def describe(policy: Any, writer: PolicyWriter) -> Saved:
    """Hand a policy's files to the writer, and return the description that names them."""
    terms, blend, schema = policy.terms, policy.blend, policy.schema
    check = ModelCheck.of(blend.models, policy.preparation, schema)
    return {
        "schema": {
            "columns": [*map(COLUMN.to_dict, schema.columns.values())],
            "filter": schema.filter,
        },
        "roles": ROLES.to_dict(policy.roles),
        "labels": LABELS.to_dict(terms.labels),
        "objective": describe_objective(terms.objective)
        or {"file": writer.add("objective", Learner.suffix, Learner.dump(terms.objective))},
        "actions": terms.actions,
        "limits": [limit.to_dict() for limit in terms.given_limits],
        "known_after": terms.known_after,
        "decision": terms.decision,
        "rule": policy.rule.to_dict(),
        "calibration": CALIBRATION.to_dict(policy.calibration),
        "models": [
            {
                "learner": model.learner.name,
                "file": writer.add("model", model.learner.suffix, model.learner.dump(model.fitted)),
                "weight": weight,
                **MODEL.to_dict(model),
            }
            for model, weight in zip(blend.models, blend.weights, strict=True)
        ],
        "model_check": check and _add_json(writer, "check", MODEL_CHECK.to_dict(check)),
        "preparation": _describe_preparation(policy.preparation),
        "estimates": _describe_estimates(policy.estimates, writer),
        "training": _describe_training(policy.training, writer),
        "out_of_fold": CHECKSUM.to_dict(policy.stamp),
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
    labels, stored = LABELS.from_dict(saved["labels"]), saved["objective"]
    if "file" not in stored:
        objective = OBJECTIVES[stored["type"]](**stored["arguments"])
    elif own is None:
        objective = Learner.load(reader.read(stored["file"]))
    else:
        objective = own.arranged(labels, None, saved["actions"][0])
    preparation = _preparation(saved["preparation"])
    columns = map(COLUMN.from_dict, saved["schema"]["columns"])
    weights = [entry["weight"] for entry in saved["models"]]
    limits = tuple(map(Limit.from_dict, saved["limits"]))
    return {
        "schema": Schema({one.name: one for one in columns}, tuple(saved["schema"]["filter"])),
        "roles": ROLES.from_dict(saved["roles"]),
        "preparation": preparation,
        "blend": Blend(_models(reader, preparation), weights, labels, preparation.names),
        "calibration": CALIBRATION.from_dict(saved["calibration"]),
        "terms": Terms(objective, labels, limits, tuple(saved["known_after"]), saved["decision"]),
        "rule": Rule.from_dict(saved["rule"]),
        "estimates": _estimates(saved["estimates"], reader),
        "training": _training(saved["training"], reader),
        "stamp": CHECKSUM.from_dict(saved["out_of_fold"]),
        "record": saved["record"],
        "borrows_objective": "file" in stored and own is not None,
    }


def _models(reader: PolicyReader, preparation: Preparation) -> list[Model]:
    """Open the models, and check that the installed libraries read them as they were saved."""
    saved, models = reader.description, []

    def misread(learner: type[Learner], how: str) -> InputError:
        then = saved["record"].get("versions", {}).get(learner.library, "the version that saved it")
        return InputError(
            f"{learner.library} {versions()[learner.library]} {how} a model of the policy in "
            f"{reader.folder}. Install {learner.library} {then}, or train the policy again."
        )

    for entry in saved["models"]:
        learner, contents = BUILT_IN.get(entry["learner"], Learner), reader.read(entry["file"])
        try:
            models.append(MODEL.from_dict(entry, learner=learner, fitted=learner.load(contents)))
        except Exception as error:
            if learner is Learner:
                raise
            raise misread(learner, "cannot open") from error
    if saved["model_check"]:
        check = MODEL_CHECK.from_dict(json.loads(reader.read(saved["model_check"])))
        if changed := check.first_changed(models, preparation):
            raise misread(changed[0].learner, f"is off by {changed[1]:.2g} in the probabilities of")
    return models


def _add_json(writer: PolicyWriter, kind: str, contents: Any) -> str:
    return writer.add(kind, ".json", json.dumps(contents).encode())


def _describe_preparation(preparation: Preparation) -> Saved:
    features = [*map(FEATURE.to_dict, preparation.features)]
    return PREPARATION.to_dict(preparation) | {"features": features}


def _preparation(saved: Saved) -> Preparation:
    return PREPARATION.from_dict(saved, features=[*map(FEATURE.from_dict, saved["features"])])


def _describe_training(training: TrainingSummary, writer: PolicyWriter) -> Saved:
    digests = [b64encode(one).decode() for one in (training.digests, training.groups)]
    return TRAINING.to_dict(training) | {
        "profile": {
            name: [one.edges, one.levels, one.shares] for name, one in training.profile.items()
        },
        "digests": _add_json(writer, "digests", digests) if training.digests else None,
        "leaks": None if training.leaks is None else [*training.leaks.items()],
    }


def _training(saved: Saved, reader: PolicyReader) -> TrainingSummary:
    rows, groups = json.loads(reader.read(saved["digests"])) if saved["digests"] else ("", "")
    return TRAINING.from_dict(
        saved,
        profile={name: Bins(*bins) for name, bins in saved["profile"].items()},
        digests=b64decode(rows),
        groups=b64decode(groups),
        leaks=None if saved["leaks"] is None else dict(saved["leaks"]),
    )


def _describe_estimates(estimates: Estimates, writer: PolicyWriter) -> Saved | None:
    def cell(estimate: CellEstimate) -> Saved:
        contents = estimate.correction.dump()
        trees = contents and writer.add("estimate", ".txt", contents)
        return ESTIMATE.to_dict(estimate) | {
            "stand_ins": SCENARIOS.to_dict(estimate.stand_ins),
            "correction": REGRESSION.to_dict(estimate.correction) | {"trees": trees},
        }

    if estimates.preparation is None:
        return None
    preparation = _describe_preparation(estimates.preparation)
    return {"preparation": preparation, "cells": [*map(cell, estimates.cells)]}


def _estimates(saved: Saved | None, reader: PolicyReader) -> Estimates:
    def cell(entry: Saved) -> CellEstimate:
        correction = REGRESSION.from_dict(entry["correction"])
        if trees := entry["correction"]["trees"]:
            correction = correction.with_trees(reader.read(trees))
        scenarios = SCENARIOS.from_dict(entry["stand_ins"])
        return ESTIMATE.from_dict(entry, stand_ins=scenarios, correction=correction)

    if saved is None:
        return Estimates()
    return Estimates(_preparation(saved["preparation"]), [*map(cell, saved["cells"])])
