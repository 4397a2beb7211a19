"""Making every learner of a search keep to the same monotone constraints."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hyperopt import pyll

from bottomline.errors import InputError
from bottomline.models.learners import Layout, Learner
from bottomline.models.learners.layout import MONOTONE
from bottomline.policy.monotone import Directions
from bottomline.policy.training_data import TrainingData
from bottomline.search.spaces import Space
from bottomline.search.training import trained_labels


def constrained(data: TrainingData, space: Space) -> tuple[TrainingData, Space]:
    """Add the learners' own constraints to ``monotone``, and leave out those that take none.

    A constraint on one member of an ensemble would mean nothing if the others were free.
    """
    directions = dict(data.monotone)
    for own in own_directions(data, space):
        for name, direction in own.items():
            if directions.setdefault(name, direction) != direction:
                raise InputError(
                    f"The monotone constraints on {name!r} go in both directions. Give it one, "
                    "in `monotone`, and take it out of the learners' own settings."
                )
    if not directions:
        return data, space
    if not (able := [one for one in space.learners if one.takes_monotone]):
        if (learner := space.learners[0]).built_in:
            raise InputError(
                f"{learner.title} cannot keep to `monotone`. Add a booster to `models`."
            )
        raise InputError(
            f"`monotone` cannot be passed on to this {learner.title}. Use a booster that gets the "
            "columns as they are. Or fit a constrained model yourself, and give it to fit_policy, "
            "which checks `monotone`."
        )
    return replace(data, monotone=directions), space.only(able)


def own_directions(data: TrainingData, space: Space) -> Iterator[Directions]:
    """Yield the constraints that each learner's space or estimator fixes."""
    labels, layout = data.problem.labels, Layout({}, [*data.schema.columns], data.counted)
    for learner, branch in zip(space.learners, space.branches, strict=True):
        given: Directions = {}
        is_readable = learner.takes_monotone or data.problem.assignment
        # Of more than two labels, a booster constrains each one's score and no probability.
        fixed = _fixed(learner, branch) if is_readable and not labels.classes[2:] else ()
        for setting, value in fixed:
            given |= layout.by_name(setting, value)
        hidden = data.dataset.roles.hidden
        if given := {name: one for name, one in given.items() if one and name not in hidden}:
            data.problem.task.check_monotone("a monotone constraint")
            sign = Layout(trained_labels(learner, labels)).sign
            given = {name: sign * int(one) for name, one in given.items()}
        yield given


def _fixed(learner: Learner, branch: pyll.Apply) -> Iterator[tuple[str, Any]]:
    """Yield each monotone setting with its value. One that is searched is no constraint."""
    settings = {} if learner.built_in else dict(learner.estimator.get_params())
    for node in pyll.dfs(branch):
        for name, value in node.named_args if node.name == "dict" else ():
            if _is_monotone(name, learner):
                varies = any(one.name == "hyperopt_param" for one in pyll.dfs(value))
                settings[name] = None if varies else pyll.rec_eval(value)
    for name, value in settings.items():
        if value is not None and _is_monotone(name, learner):
            yield name, value


def _is_monotone(name: str, learner: Learner) -> bool:
    own = name.rpartition("__")[2]
    return getattr(learner, "synonyms", {}).get(own, own) in MONOTONE
