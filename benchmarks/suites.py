"""The sets of tasks that can be run, each with the ways that are compared on it."""

from typing import Any, NamedTuple

from benchmarks.experiments import EXPERIMENT_TASKS, EXPERIMENT_WAYS, OVERLAP_TASKS
from benchmarks.quantities import BY_TIME_TASKS, QUANTITY_TASKS, QUANTITY_WAYS
from benchmarks.sold_out import SOLD_OUT_TASKS, SOLD_OUT_WAYS
from benchmarks.tasks import FEATURE_TASKS, FLAT_TASKS
from benchmarks.ways import FEATURE_WAYS, FLAT_WAYS, Way


class Suite(NamedTuple):
    """What makes each task from a folder, and each way, by name."""

    tasks: dict[str, Any]
    ways: dict[str, Way]


SUITES = {
    "flat": Suite(FLAT_TASKS, FLAT_WAYS),
    "features": Suite(FEATURE_TASKS, FEATURE_WAYS),
    "quantities": Suite(QUANTITY_TASKS, QUANTITY_WAYS),
    "quantities-by-time": Suite(BY_TIME_TASKS, QUANTITY_WAYS),
    "sold-out": Suite(SOLD_OUT_TASKS, SOLD_OUT_WAYS),
    "experiments": Suite(EXPERIMENT_TASKS, EXPERIMENT_WAYS),
    "experiments-with-overlap": Suite(OVERLAP_TASKS, EXPERIMENT_WAYS),
}
ALL_TASKS = {name: task for suite in SUITES.values() for name, task in suite.tasks.items()}
WAYS = {name: way for suite in SUITES.values() for name, way in suite.ways.items()}
