"""A policy's parts to and from ``policy.json`` and the files beside it.

The keys here are the file format. They are written out, so that renaming a field in the code
cannot change a file. A change to them needs a new ``FORMAT_VERSION`` and a migration.
"""

import json
from base64 import b64decode, b64encode
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.confirmed import read_confirmed
from bottomline.data.near_copies import Nearness
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema
from bottomline.data.timing import Timing
from bottomline.decisions.rules import DecisionRule
from bottomline.errors import InputError
from bottomline.features.clock import Clock
from bottomline.features.drift import Histogram
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.history import HistoryFeatures
from bottomline.features.pipeline import FeaturePipeline
from bottomline.features.related.features import (
    Field,
    RelatedFeature,
    RelatedFeatures,
    RelatedTable,
)
from bottomline.features.text import TextEncoder, TextModel
from bottomline.models.ensemble import Ensemble, as_weight
from bottomline.models.learners import BUILT_IN, Learner, Model
from bottomline.models.learners.effects import EffectLearner
from bottomline.models.model_check import ModelCheck
from bottomline.models.records import Record, Saved, read_trees, write_trees
from bottomline.models.score_column import ScoreColumn
from bottomline.models.support import Support
from bottomline.objectives import Objective
from bottomline.objectives.business_rules import read_rules
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.registry import BUILT_IN as OBJECTIVES
from bottomline.objectives.registry import describe_objective
from bottomline.policy.explain.reference_rows import ReferenceRow
from bottomline.policy.folder import PolicyReader, PolicyWriter
from bottomline.policy.metadata import (
    NearCopies,
    OofChecksum,
    PolicyMetadata,
    RunRecord,
    TrainingSummary,
    Validation,
)
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.records import (
    describe_assignment,
    describe_labels,
    read_assignment,
    read_labels,
)
from bottomline.tasks.base import PayoffEstimator
from bottomline.tasks.censoring import Censoring
from bottomline.tasks.predictor import Predictor
from bottomline.versions import versions

COLUMN = Record(
    ColumnSchema,
    "name kind format unit scale categories missing_as complete closed case zone sizes sign",
    tuples="categories sizes",
)
ROLES = Record(
    Roles,
    "confirmed id group grouped time time_inferred entities keys gap",
    tuples="confirmed entities keys",
)
CENSORING = Record(
    Censoring, "propensity duration horizon censored target columns", tuples="columns"
)
ENCODER = Record(
    ColumnEncoder,
    "name kind levels fill typical:reference_value parts until:reference_date origin raw keeps_new",
)
FEATURES = Record(FeaturePipeline, "columns plain_names left_out")
TEXT_ENCODER = Record(partial(TextEncoder, kind="text"), "name fill typical:reference_value")
HISTORY = Record(
    HistoryFeatures,
    "time is_dated time_decimals entities amounts amount_decimals windows gap outcomes start "
    "max_pause outcome_decimals ids nonzero_share",
    tuples="entities amounts amount_decimals windows outcomes",
)
RELATED_TABLE = Record(
    RelatedTable, "name confirmed matched delay is_daily start max_pause returning repeats"
)
RELATED_FEATURE = Record(RelatedFeature, "name table statistic window level")
CLOCK = Record(Clock, "time is_dated time_decimals")
FIELD = Record(Field, "table columns form decimals levels", tuples="columns levels")
MODEL = Record(Model, "columns margins", tuples="columns")
CHECKSUM = Record(OofChecksum, "rows squares")
TRAINING = Record(TrainingSummary, "base_rates total chance last_time", tuples="base_rates")
NEARNESS = Record(Nearness, "columns centres scales radius")
MODEL_CHECK = Record(ModelCheck, "values outputs")
VALIDATION = Record(Validation, "score gain gain_per_row savings metrics metric_parts comparison")
RUN = Record(RunRecord, "rows configuration objective_code search")


def save(
    folder: Path,
    schema: Schema,
    predictor: Predictor,
    problem: DecisionProblem,
    rule: DecisionRule,
    metadata: PolicyMetadata,
) -> None:
    """Write a policy's files, and the description that names them."""
    writer, ensemble = PolicyWriter(), predictor.ensemble
    check = ModelCheck.of(ensemble.models, predictor.features, schema)
    description = {
        "schema": {
            "columns": [*map(COLUMN.to_dict, schema.columns.values())],
            "filter": schema.filter,
        },
        "roles": ROLES.to_dict(metadata.roles),
        "labels": describe_labels(problem.labels),
        "objective": describe_objective(problem.objective)
        or {"file": writer.add("objective", Learner.suffix, Learner.dump(problem.objective))},
        "actions": problem.actions,
        "limits": [constraint.to_dict() for constraint in problem.given_constraints],
        "business_rules": [one.to_dict() for one in problem.rules],
        "known_after": problem.known_after,
        "decision": problem.decision,
        "rule": rule.to_dict(),
        "treatment": describe_assignment(problem.assignment),
        "censoring": CENSORING.to_dict(problem.censoring),
        "timing": problem.timing and problem.timing.to_dict(),
        "support": problem.support and _describe_support(problem.support, writer),
        "protected": [*problem.protected.items()],
        "monotone": [*metadata.monotone.items()],
        "references": [
            {"action": one.action, "values": [*one.values.items()]} for one in metadata.references
        ],
        "calibration": predictor.calibrator.to_dict(writer),
        "models": [
            {
                "learner": model.learner.name,
                "file": writer.add("model", model.learner.suffix, model.learner.dump(model.fitted)),
                "weight": np.ravel(weight).tolist() if np.ndim(weight) else weight,
                **MODEL.to_dict(model),
            }
            for model, weight in zip(ensemble.models, ensemble.weights, strict=True)
        ],
        "model_check": check and _add_json(writer, "check", MODEL_CHECK.to_dict(check)),
        "preparation": _describe_features(predictor.features, writer),
        "estimates": problem.payoff_model and _describe_payoff_model(problem.payoff_model, writer),
        "training": _describe_training(metadata.training, writer),
        "out_of_fold": CHECKSUM.to_dict(metadata.checksum),
        "record": _describe_record(metadata),
    }
    writer.write(folder, description)


def load(
    folder: Path, own: Objective | None, *, trust: bool
) -> tuple[Schema, Predictor, DecisionProblem, DecisionRule, PolicyMetadata]:
    """Return the parts of the policy in a folder."""
    reader = PolicyReader(folder)
    saved = reader.description
    learners = [_learner(entry["learner"], reader) for entry in saved["models"]]
    pickled = ["an estimator"] * any(learner.load is Learner.load for learner in learners)
    pickled += ["an objective"] * ("file" in saved["objective"] and own is None)
    if pickled and not trust:
        raise InputError(
            f"The policy in {reader.folder} contains {' and '.join(pickled)} in a pickle, and "
            "loading that can run code. If you trust its source, use "
            "load_policy(path, trust=True)."
        )
    labels, stored = read_labels(saved["labels"]), saved["objective"]
    if "file" not in stored:
        objective = OBJECTIVES[stored["type"]](**stored["arguments"])
    elif own is None:
        objective = Learner.load(reader.read(stored["file"]))
    else:
        objective = own.align_labels(labels, None, saved["actions"][0])
    features = _features(saved["preparation"], reader)
    columns = map(COLUMN.from_dict, saved["schema"]["columns"])
    weights = [as_weight(entry["weight"]) for entry in saved["models"]]
    ensemble = Ensemble(_models(reader, features), weights, labels, features.names)
    problem = DecisionProblem(
        objective,
        labels,
        tuple(map(Constraint.from_dict, saved["limits"])),
        tuple(saved["known_after"]),
        saved["decision"],
        assignment=read_assignment(saved["treatment"]),
        protected=dict(saved["protected"]),
        censoring=CENSORING.from_dict(
            saved["censoring"], timing=saved["timing"] and Timing.from_dict(saved["timing"])
        ),
        support=saved["support"] and _support(saved["support"], reader),
        rules=read_rules(saved["business_rules"]),
    )
    if estimates := saved["estimates"]:
        inputs = _features(estimates["preparation"], reader)
        model = problem.task.payoff_estimator.from_dict(estimates, inputs, reader)
        problem = replace(problem, payoff_model=model)
    calibrator = problem.task.calibrator.from_dict(saved["calibration"], reader)
    return (
        Schema({one.name: one for one in columns}, tuple(saved["schema"]["filter"])),
        Predictor(features, ensemble, calibrator),
        problem,
        DecisionRule.from_dict(saved["rule"]),
        replace(_metadata(reader), borrows_objective="file" in stored and own is not None),
    )


def _describe_record(metadata: PolicyMetadata) -> Saved:
    record: Saved = {"seed": metadata.seed, "versions": metadata.versions, "name": metadata.name}
    record["run"] = metadata.run and RUN.to_dict(metadata.run)
    if validation := metadata.validation:
        rules: Saved = {"rules": [rule.to_dict() for rule in validation.rules]}
        record["validation"] = VALIDATION.to_dict(validation) | rules
    return {key: value for key, value in record.items() if value is not None}


def _metadata(reader: PolicyReader) -> PolicyMetadata:
    saved, record = reader.description, reader.description["record"]
    if validation := record.get("validation"):
        rules = [*map(DecisionRule.from_dict, validation["rules"])]
        validation = VALIDATION.from_dict(validation, rules=rules)
    return PolicyMetadata(
        ROLES.from_dict(saved["roles"]),
        _training(saved["training"], reader),
        CHECKSUM.from_dict(saved["out_of_fold"]),
        record.get("seed"),
        record.get("versions"),
        validation,
        record.get("name"),
        RUN.from_dict(record["run"]) if "run" in record else None,
        monotone=dict(saved["monotone"]),
        references=tuple(
            ReferenceRow(one["action"], dict(one["values"])) for one in saved["references"]
        ),
    )


def _learner(name: str, reader: PolicyReader) -> type[Learner]:
    """Return the adapter that opens a stored model. An unknown one is never taken for a pickle."""
    others = {learner.name: learner for learner in (Learner, ScoreColumn, EffectLearner)}
    if name not in [*BUILT_IN, *others]:
        raise InputError(
            f"The policy in {reader.folder} has a model of the learner {name!r}, which this "
            "release lacks. Upgrade Bottomline."
        )
    return others.get(name) or BUILT_IN[name]


def _models(reader: PolicyReader, features: FeaturePipeline) -> list[Model]:
    """Open the models, and check that the installed libraries read them as they were saved."""
    saved, models = reader.description, []

    def misread(learner: type[Learner], how: str) -> InputError:
        then = saved["record"].get("versions", {}).get(learner.library, "the version that saved it")
        return InputError(
            f"{learner.library} {versions()[learner.library]} {how} a model of the policy in "
            f"{reader.folder}. Install {learner.library} {then}, or train the policy again."
        )

    for entry in saved["models"]:
        learner, contents = _learner(entry["learner"], reader), reader.read(entry["file"])
        try:
            models.append(MODEL.from_dict(entry, learner=learner, fitted=learner.load(contents)))
        except Exception as error:
            if learner is Learner:
                raise
            raise misread(learner, "cannot open") from error
    if saved["model_check"]:
        check = MODEL_CHECK.from_dict(json.loads(reader.read(saved["model_check"])))
        if changed := check.first_changed(models, features):
            raise misread(changed[0].learner, f"is off by {changed[1]:.2g} in the outputs of")
    return models


def _add_json(writer: PolicyWriter, kind: str, contents: Any) -> str:
    return writer.add(kind, ".json", json.dumps(contents).encode())


def _describe_features(features: FeaturePipeline, writer: PolicyWriter) -> Saved:
    def entry(encoder: ColumnEncoder) -> Saved:
        if not isinstance(encoder, TextEncoder):
            return ENCODER.to_dict(encoder)
        file = None
        if model := encoder.model:
            weights = {"idf": model.idf, "coefficients": model.coefficients}
            weights |= {"intercepts": model.intercepts}
            lists = {key: one.tolist() for key, one in weights.items()}
            words = {"words": model.words, "tokenizer": model.tokenizer}
            file = _add_json(writer, "text", words | lists)
        return TEXT_ENCODER.to_dict(encoder) | {"kind": "text", "file": file}

    return FEATURES.to_dict(features) | {
        "features": [*map(entry, features.encoders)],
        "history": features.history and HISTORY.to_dict(features.history),
        "related": features.related and _describe_related(features.related),
    }


def _features(saved: Saved, reader: PolicyReader) -> FeaturePipeline:
    def encoder(entry: Saved) -> ColumnEncoder:
        if entry["kind"] != "text":
            return ENCODER.from_dict({"keeps_new": False} | entry)
        model = None
        if entry["file"]:
            text = json.loads(reader.read(entry["file"]))
            idf, slopes, intercepts = (
                np.array(text[key]) for key in ("idf", "coefficients", "intercepts")
            )
            model = TextModel(text["words"], idf, slopes, intercepts, text.get("tokenizer", 1))
        return TEXT_ENCODER.from_dict(entry, model=model)

    history = saved["history"] and HISTORY.from_dict(saved["history"])
    related = saved["related"] and _related(saved["related"])
    encoders = [*map(encoder, saved["features"])]
    return FEATURES.from_dict(saved, encoders=encoders, history=history, related=related)


def _describe_related(related: RelatedFeatures) -> Saved:
    def fields(record: Any, *keys: str) -> Saved:
        return {key: (one := getattr(record, key)) and FIELD.to_dict(one) for key in keys}

    return {
        "clock": related.clock and CLOCK.to_dict(related.clock),
        "tables": [
            RELATED_TABLE.to_dict(one)
            | fields(one, "link", "key", "time")
            | {"columns": [*map(COLUMN.to_dict, one.columns)]}
            for one in related.tables
        ],
        "features": [
            RELATED_FEATURE.to_dict(one) | fields(one, "field") for one in related.features
        ],
        "formats": related.formats,
        "unused": related.unused,
        "left_out": related.left_out,
    }


def _related(saved: Saved) -> RelatedFeatures:
    def fields(entry: Saved, *keys: str) -> Saved:
        return {key: entry[key] and FIELD.from_dict(entry[key]) for key in keys}

    def table(entry: Saved) -> RelatedTable:
        own = entry | {"confirmed": read_confirmed(entry["confirmed"])}
        columns = tuple(map(COLUMN.from_dict, entry["columns"]))
        return RELATED_TABLE.from_dict(own, columns=columns, **fields(entry, "link", "key", "time"))

    return RelatedFeatures(
        saved["clock"] and CLOCK.from_dict(saved["clock"]),
        tuple(map(table, saved["tables"])),
        tuple(RELATED_FEATURE.from_dict(one, **fields(one, "field")) for one in saved["features"]),
        tuple(map(tuple, saved["formats"])),
        tuple(saved["unused"]),
        tuple(map(tuple, saved["left_out"])),
    )


def _describe_training(training: TrainingSummary, writer: PolicyWriter) -> Saved:
    digests = [b64encode(one).decode() for one in (training.digests, training.groups)]
    return TRAINING.to_dict(training) | {
        "profile": {
            name: [one.edges, one.levels, one.shares] for name, one in training.profile.items()
        },
        "digests": _add_json(writer, "digests", digests) if training.digests else None,
        "leaks": None if training.leaks is None else [*training.leaks.items()],
        "columns": training.columns,
        **({"share": training.share} if training.share < 1 else {}),
        "near_copies": [
            NEARNESS.to_dict(nearness)
            | {"cells": _add_json(writer, "cells", b64encode(cells).decode()), "chance": chance}
            for nearness, cells, chance in training.near_copies
        ],
    }


def _training(saved: Saved, reader: PolicyReader) -> TrainingSummary:
    rows, groups = json.loads(reader.read(saved["digests"])) if saved["digests"] else ("", "")
    return TRAINING.from_dict(
        saved,
        profile={name: Histogram(*bins) for name, bins in saved["profile"].items()},
        digests=b64decode(rows),
        groups=b64decode(groups),
        leaks=None if saved["leaks"] is None else dict(saved["leaks"]),
        columns=tuple(saved.get("columns", ())),
        share=saved.get("share", 1.0),
        near_copies=tuple(
            NearCopies(
                NEARNESS.from_dict(one),
                b64decode(json.loads(reader.read(one["cells"]))),
                one["chance"],
            )
            for one in saved.get("near_copies", ())
        ),
    )


def _describe_support(support: Support, writer: PolicyWriter) -> Saved:
    preparation = _describe_features(support.features, writer)
    trees = write_trees(support.trees, writer)
    return {"preparation": preparation, "trees": trees, "cutoff": support.cutoff}


def _support(saved: Saved, reader: PolicyReader) -> Support:
    features = _features(saved["preparation"], reader)
    return Support(features, read_trees(saved["trees"], reader), saved["cutoff"])


def _describe_payoff_model(model: PayoffEstimator, writer: PolicyWriter) -> Saved:
    return {"preparation": _describe_features(model.features, writer)} | model.to_dict(writer)
