"""What the parameter files may hold."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from datetime import date
from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self, get_args

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bottomline.data.columns import Columns
from bottomline.data.examples import EXAMPLES
from bottomline.data.frames import as_names
from bottomline.data.labels import Label
from bottomline.data.numerals import Decimal
from bottomline.data.related import Related
from bottomline.decisions.predictions.numeric import INTERVAL
from bottomline.decisions.rules import Decision
from bottomline.deploy.batch import MAX_ERRORS
from bottomline.errors import InputError, hint
from bottomline.models.learners import BUILT_IN, built_in
from bottomline.objectives import Objective
from bottomline.objectives.business_rules import read_rules
from bottomline.objectives.formulas import Formula
from bottomline.objectives.registry import build_objective
from bottomline.partitions.sampling import MIN_SAMPLE_SIZE
from bottomline.policy.preparation import Setup
from bottomline.report.current_rule import baseline_column
from bottomline.report.deployment import Deployment
from bottomline.report.model_card import read_statements
from bottomline.search.bayes_search import BayesSearchCV
from bottomline.search.spaces import space_for
from bottomline.search.yaml_spaces import parse_space


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


def _as_optional_list(value: Any) -> Any:
    """Tell an empty list from one that was not given. On the command line, [] is text."""
    return None if value is None else [] if value == "[]" else _as_list(value)


def _as_rules(value: Any) -> Any:
    return [one.to_dict() for one in read_rules(_as_optional_list(value))]


def _date_as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


Names = Annotated[list[str], BeforeValidator(_as_list)]
OptionalList = Annotated[list[str] | None, BeforeValidator(_as_optional_list)]
_DEFAULT = BayesSearchCV()
# The section of the parameters that each of the library's settings is in.
_SECTION_OF = (
    {one.name: "data" for one in fields(Columns)}
    | {"explore": "scoring", "reason_codes": "scoring", "monotone": "search"}
    | {"rules": "search", "sample_size": "search", "per": "scoring"}
    | {"gap": "split", "as_of": "split", "hides_outcome": "objective"}
    | {"favorable": "fairness"}
    | dict.fromkeys(["outcome_names", "yearly_volume", "batch_size", "card"], "report")
    | dict.fromkeys(["runs", "ignore_runs", "repeats"], "monitoring")
    | dict.fromkeys(["start", "every", "duration_unit"], "backtest")
    | dict.fromkeys(["max_errors", "max_pause"], "scoring")
)


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_as_typed(cls, given: Any) -> Any:
        """Refuse what YAML and pydantic would take for something that was not meant."""
        for key, value in given.items() if isinstance(given, dict) else ():
            kind = cls.model_fields[key].annotation if key in cls.model_fields else None
            kinds = {kind, *get_args(kind)}
            if isinstance(value, bool) and kinds & {int, float} and bool not in kinds:
                raise InputError(f"`{key}` is {str(value).lower()}. Give a number.")
            if key not in ("data", "protected"):  # A protected column needs no value.
                _check_colons(value, key)
        return given


class RelatedParameters(_Section):
    """Where a related table comes from. The other keys are the arguments of ``Related``."""

    model_config = ConfigDict(extra="allow")

    path: str | None = None
    example: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_the_key(cls, given: Any) -> Any:
        """YAML reads the key `on` as true."""
        if not isinstance(given, dict):
            return given
        return {"on" if key is True else key: one for key, one in given.items()}

    @property
    def declared(self) -> Related:
        """What these keys declare of the table."""
        return Related(**self.model_extra or {})


class DataParameters(_Section):
    """Where the table comes from, and what its columns are for."""

    path: str | None = None
    test_path: str | None = None
    example: str | None = None
    target: str
    positive: Label | None = None
    id: str | None = None
    weight: str | None = None
    time: str | None = None
    group: str | None = None
    entities: OptionalList = None
    related: dict[str, RelatedParameters] | None = None
    ignore: Names = []
    confirmed: Annotated[list[str | dict[str, Any]], BeforeValidator(_as_list)] = []
    known_after: Names = []
    treatment: str | None = None
    propensity: str | dict[Label, float | str] | None = None
    duration: str | None = None
    horizon: float | None = None
    censored: str | None = None
    protected: dict[str, Any] | OptionalList = None
    baseline: Any = None
    filter: Names = []
    encoding: str | None = None
    decimal: Decimal | None = None
    day_first: bool | None = None
    sheet: str | None = None
    text: Names = []
    dates: OptionalList = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.path is not None and self.example is not None:
            raise InputError("Give either a `path` or an `example`.")
        for example in [self.example, *(one.example for one in (self.related or {}).values())]:
            if example is not None and example not in EXAMPLES:
                raise InputError(f"There is no example {example!r}. {hint(example, EXAMPLES)}")
        protected = self.columns.protected
        for condition in self.filter:
            if read := [name for name in Formula(condition).columns if name in protected]:
                raise InputError(
                    f"`filter` reads {read[0]!r}, which is `protected`, and a filter also says "
                    "which new rows are decided. Remove those rows from the file instead."
                )
        if self.target in protected:
            raise InputError(f"{self.target!r} is the target, so take it out of `protected`.")
        return self

    @property
    def columns(self) -> Columns:
        """What these keys declare of the columns."""
        given = {one.name: getattr(self, one.name) for one in fields(Columns)}
        related = {name: one.model_extra for name, one in (self.related or {}).items()}
        return Columns.of(**given | {"related": related})

    def columns_of(self, table: pd.DataFrame) -> Columns:
        """Return the ``columns`` with all of a table's that no model sees listed in ``ignore``."""
        columns, current = self.columns, as_names(baseline_column(self.baseline, table))
        if self.treatment:  # The current decision was made before the action.
            columns = replace(columns, confirmed=(*columns.confirmed, *current))
        return replace(columns, ignore=tuple(columns.ignoring(current).unseen(table)))


class ObjectiveParameters(_Section):
    """An objective's type. The other keys are its class's arguments."""

    model_config = ConfigDict(extra="allow")

    type: str

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.build()
        return self

    def build(self) -> Objective:
        """Make the objective."""
        return build_objective(self.type, self.model_extra or {})


class SplitParameters(_Section):
    """How many rows are held out, how long a label takes to be known, and whether to refit."""

    test_size: float = Field(default=0.25, gt=0, lt=1)
    gap: float | str | None = None
    as_of: Annotated[float | str | None, BeforeValidator(_date_as_text)] = None
    refit: bool | None = Field(default=None, exclude=True)  # It does not change the split.


class SearchParameters(_Section):
    """``BayesSearchCV``'s arguments, with its defaults filled in for the record."""

    n_iter: int | None = Field(default=None, gt=0)
    timeout: float | None = Field(default=None, gt=0)
    cv: int = Field(default=_DEFAULT.cv, ge=2)
    algo: Literal["tpe", "random"] = "tpe"
    decision: Decision = _DEFAULT.decision
    limits: dict[str, Any] = {}
    rules: Annotated[list[dict[str, Any]], BeforeValidator(_as_rules)] = []
    monotone: dict[str, Any] | None = None
    models: Names = [*BUILT_IN]
    spaces: dict[str, dict[str, Any]] = {}
    max_models: int | None = Field(default=_DEFAULT.max_models, gt=0)
    n_jobs: int = -1
    scheduler: str | None = None
    lag: int = Field(default=_DEFAULT.lag, gt=0)
    sample_size: int | float = Field(default=_DEFAULT.sample_size, ge=MIN_SAMPLE_SIZE)

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: one for k, one in given.items() if one is not None or k not in cls.model_fields}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.models and {*self.models} <= {*BUILT_IN} and not self.spaces:
            return self  # Building a space imports its learner, which scoring may never need.
        for name in self.spaces:
            built_in(name)
        space_for(None, self.arguments()["param_distributions"], self.models)
        return self

    def rule_settings(self) -> dict[str, Any]:
        """Return the keys that shape the policy's rule, and not only the search for its models."""
        return self.model_dump(include={"decision", "limits", "rules"})

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for ``BayesSearchCV``."""
        spaces = {name: parse_space(space) for name, space in self.spaces.items()}
        return self.model_dump(exclude={"spaces"}) | {"param_distributions": spaces or None}


class ModelParameters(_Section):
    """A column of scores or a fitted model's file, which takes the place of the search."""

    score: str | None = None
    path: str | None = None
    trust: bool = False

    @property
    def is_given(self) -> bool:
        """Whether there is a score or a model."""
        return self.score is not None or self.path is not None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.score is not None and self.path is not None:
            raise InputError("Give either a `score` or a `path`.")
        if self.path is not None and not self.trust:
            raise InputError(
                f"Opening {self.path} runs code. If you trust whoever made it, add `trust: true`."
            )
        return self


class ReportParameters(_Section):
    """How the results are reported. These choose nothing, so they can change after the search."""

    currency: str | None = None
    segments: Names = []
    outcome_names: dict[Label, str] = {}
    yearly_volume: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    batch_size: int | None = Field(default=None, gt=0)
    card: Annotated[dict[str, str], BeforeValidator(read_statements)] = {}
    what_if: bool = True


class BacktestParameters(_Section):
    """The periods of a backtest."""

    start: Annotated[float | str | None, BeforeValidator(_date_as_text)] = None
    every: float | str | None = None
    duration_unit: float | str | None = None


class FairnessParameters(_Section):
    """How the protected groups are compared, and whether alternatives are sought."""

    favorable: Label | list[Label] | None = None
    min_impact_ratio: float | None = Field(default=None, gt=0, le=1)
    alternatives: bool = False
    candidate: str | None = None

    @property
    def seeks_alternatives(self) -> bool:
        """Whether they are asked for, or one of them is to be the candidate."""
        return self.alternatives or self.candidate is not None


class ScoringParameters(_Section):
    """The new rows, and what is to be done with them."""

    path: str | None = None
    policy: str | None = None
    trust: bool = False
    shadow: Names = []
    budget: Any = None
    per: Names = []
    reasons: int = Field(default=0, ge=0, le=20)
    reason_codes: dict[Any, Any] | None = None
    interval: float = Field(default=INTERVAL, gt=0, lt=1)
    explore: float = Field(default=0.0, ge=0, le=1)
    random_state: int | None = None
    filter: OptionalList = None
    max_errors: float = Field(default=MAX_ERRORS, ge=0, le=1)
    max_pause: float | str | None = None
    format: Literal["csv", "parquet"] = "csv"
    log: bool = True
    log_rows: bool | None = None
    n_jobs: int = -1
    scheduler: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.n_jobs:
            raise InputError("`n_jobs` is 0. Give a number of cores, or -1 for all.")
        return self


class MonitoringParameters(_Section):
    """The late outcomes, and the logged decisions that they belong to."""

    path: str | None = None
    action: str | None = None
    runs: Names = []
    ignore_runs: Names = []
    repeats: Literal["first", "last", "all"] | None = None


class MlflowParameters(_Section):
    """Where a run is logged, if anywhere."""

    uri: str | None = None
    experiment: str = "bottomline"
    model: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.uri and not find_spec("mlflow"):
            raise InputError("`uri` needs MLflow. Install Bottomline with its `mlflow` extra.")
        if {*"/:"} & {*(self.model or "")}:
            raise InputError("MLflow takes no / or : in a model's name. Correct `mlflow.model`.")
        return self


class Parameters(_Section):
    """All the parameters of a run."""

    data: DataParameters
    objective: ObjectiveParameters
    split: SplitParameters = SplitParameters()
    search: SearchParameters = SearchParameters()
    model: ModelParameters = ModelParameters()
    report: ReportParameters = Field(default=ReportParameters(), exclude=True)
    fairness: FairnessParameters = Field(default=FairnessParameters(), exclude=True)
    scoring: ScoringParameters = Field(default=ScoringParameters(), exclude=True)
    monitoring: MonitoringParameters = Field(default=MonitoringParameters(), exclude=True)
    backtest: BacktestParameters = Field(default=BacktestParameters(), exclude=True)
    mlflow: MlflowParameters = Field(default=MlflowParameters(), exclude=True)
    seed: int = Field(default=0, ge=0, lt=2**32, strict=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.data.related and self.model.is_given:
            raise InputError("Only a search can learn from `data.related`. Remove that or `model`.")
        if self.fairness.seeks_alternatives and self.model.is_given:
            raise InputError("Only a search has `fairness.alternatives`. Remove that or `model`.")
        return self

    @property
    def exploring_seed(self) -> int:
        """What seeds the draws of `scoring.explore`."""
        return self.seed if self.scoring.random_state is None else self.scoring.random_state

    @property
    def deployment(self) -> Deployment:
        """How new rows are to be decided, besides by the policy's rule."""
        scoring, size = self.scoring, self.report.batch_size
        return Deployment(scoring.budget, size, scoring.explore, scoring.per, self.exploring_seed)

    def setup(self, table: pd.DataFrame) -> Setup:
        """Return what the parameters say of a table's rows and of the decisions."""
        search, columns = self.search, self.data.columns_of(table)
        rule = search.model_dump(include={"decision", "limits", "rules", "monotone"})
        return Setup(
            self.objective.build(), columns, gap=self.split.gap, as_of=self.split.as_of, **rule
        )

    def configuration(self) -> dict[str, Any]:
        """Return the sections that a policy is made with, for its record."""
        sections = self.model_dump(exclude=None if self.model.is_given else {"model"})
        # JSON has no infinity, so a bound such as `low: -.inf` is recorded as text.
        return dict(json.loads(json.dumps(sections), parse_constant=str))


@contextmanager
def naming_parameters() -> Iterator[None]:
    """Have the library's errors name a project's keys, such as `data.ignore` for `ignore`."""
    try:
        yield
    except InputError as error:
        error.args = (
            str(error).replace("`groups`", "`data.group`").replace("`related.", "`data.related."),
        )
        settings = re.compile(f"`({'|'.join(_SECTION_OF)})`")
        error.args = (settings.sub(lambda key: f"`{_SECTION_OF[key[1]]}.{key[1]}`", str(error)),)
        raise


def check_parameters(parameters: dict[str, Any]) -> Parameters:
    """Return the parameters, or raise ``InputError`` with a line for each key at fault."""
    try:
        return Parameters.model_validate(parameters)
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key is also a missing one, and the first message says it all.
        unknown = [problem for problem in problems if problem["type"] == "extra_forbidden"]
        raise InputError("\n".join(map(_explain, (unknown or problems)[:5]))) from None


def _check_colons(value: Any, place: str) -> None:
    """Refuse {approve:0.3}, which YAML reads as one key that has no value."""
    for key, inner in value.items() if isinstance(value, dict) else ():
        if inner is None and re.fullmatch(r".+:\S+", str(key)):
            raise InputError(
                f"`{place}` has the key {key!r}, and no value. Put a space after the colon."
            )
        _check_colons(inner, f"{place}.{key}")


def _explain(problem: Any) -> str:
    place = [str(part) for part in problem["loc"]]
    key = ".".join(place)
    match problem["type"]:
        case "extra_forbidden":
            section: Any = Parameters.model_fields[place[0]].annotation if place[1:] else Parameters
            return f"There is no parameter `{key}`. {hint(place[-1], section.model_fields)}"
        case "missing":
            return f"The parameter `{key}` is missing. Add it to parameters.yml."
        case "value_error":
            return f"In `{key}`: " * bool(key) + str(problem["ctx"]["error"])
        case "model_type":
            return f"`{key}` is {problem['input']!r}. Give it keys of its own, or {{}} for none."
    return f"`{key}` is {problem['input']!r}. {problem['msg']}."
