"""The adapter for a scikit-learn pipeline, which hands its last step to that step's adapter."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from bottomline.features.encoders import InputSpec
from bottomline.models.learners.base import Learner, keeps_columns
from bottomline.models.learners.layout import Layout
from bottomline.models.learners.rows import TrainingSet


class PipelineLearner(Learner):
    """A pipeline, in which a booster stops early and takes its settings as it does alone."""

    def __init__(self, estimator: Any, adapt: Callable[[Any], Learner]) -> None:
        super().__init__(estimator)
        self._adapt = adapt
        self._name, last = estimator.steps[-1]
        self._last, self._alone = adapt(last), len(estimator.steps) == 1

    @property
    def input_spec(self) -> InputSpec:
        """The form of columns that suits the first steps."""
        return self._last.input_spec if self._alone else super().input_spec

    @property
    def takes_monotone(self) -> bool:
        """Whether the last step takes constraints, and gets one column for each of the user's."""
        is_traceable = keeps_columns(self.estimator) and self.input_spec.text != "as_is"
        return self._last.takes_monotone and is_traceable

    def coerce_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return a point of the space with each value in the type that its step takes."""
        return dict(params) | self._prefixed(self._last.coerce_params(self._of_last(params)))

    def configure(self, params: Mapping[str, Any], sample: TrainingSet, seed: int) -> Any:
        """Return an unfitted copy of the pipeline with these settings on top of its own."""
        of_last = self._of_last(params)
        others = {name: params[name] for name in params if name not in self._prefixed(of_last)}
        pipeline = super().configure(others, sample._replace(layout=Layout()), seed)
        name, step = pipeline.steps[-1]  # The space may have chosen another.
        if not self._alone:
            sources = sample.layout.sources if keeps_columns(pipeline) else ()
            sample = sample._replace(features=None, layout=replace(sample.layout, sources=sources))
        pipeline.steps[-1] = name, self._adapt(step).configure(of_last, sample, seed)
        return pipeline

    def check_weights(self) -> None:
        """Raise ``InputError`` if the last step cannot be trained on weighted rows."""
        self._last.check_weights()

    def on_one_thread(self, estimator: Any) -> Any:
        """Keep the last step from taking every core."""
        self._adapt(estimator[-1]).on_one_thread(estimator[-1])
        return estimator

    def fit(self, estimator: Any, train: TrainingSet, validation: TrainingSet | None) -> int | None:
        """Fit the first steps on the training rows, and the last on what they make of them."""
        if not self.stops_early(estimator):
            validation = None
        if len(estimator.steps) > 1:
            first = estimator[:-1]
            train = train._replace(features=first.fit_transform(train.features, train.target))
            if validation is not None:
                validation = validation._replace(features=first.transform(validation.features))
            estimator.steps[:-1] = first.steps  # A pipeline with a cache fits clones.
        return self._adapt(estimator[-1]).fit(estimator[-1], train, validation)

    def stops_early(self, estimator: Any) -> bool:
        """Say whether an estimator's settings call for validation rows."""
        return self._adapt(estimator[-1]).stops_early(estimator[-1])

    def without_early_stopping(self, estimator: Any, rounds: int) -> dict[str, Any]:
        """Return the settings that train for exactly this number of ``rounds``."""
        last = estimator[-1]
        return self._prefixed(self._adapt(last).without_early_stopping(last, rounds))

    def classes_of(self, estimator: Any) -> list[Any]:
        """Return the labels in the order of the last step's outputs."""
        return self._adapt(estimator[-1]).classes_of(estimator[-1])

    def gives_margins(self, estimator: Any) -> bool:
        """Say whether the last step gives scores, and not probabilities."""
        return self._adapt(estimator[-1]).gives_margins(estimator[-1])

    def _of_last(self, params: Mapping[str, Any]) -> dict[str, Any]:
        prefix = f"{self._name}__"
        return {name[len(prefix) :]: params[name] for name in params if name.startswith(prefix)}

    def _prefixed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {f"{self._name}__{name}": value for name, value in params.items()}
