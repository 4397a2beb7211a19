"""The evaluation pipeline."""

from collections.abc import Collection, Sequence

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.evaluation.nodes import (
    evaluate_policy,
    number_policy,
    refit_for_comparison,
)
from bottomline.pipelines.large import SOURCE_FILES
from bottomline.pipelines.related import with_related_inputs
from bottomline.pipelines.wiring import PARAMETERS


def create_pipeline(absent: Collection[str] = (), related: Sequence[str] = ()) -> Pipeline:
    """Return the nodes from a policy to its ledger and its summary."""
    return Pipeline(
        [
            Node(
                func=refit_for_comparison,
                inputs=with_related_inputs(
                    [
                        PARAMETERS,
                        "policy",
                        "table",
                        "train_rows",
                        "test_rows",
                        "split_record",
                        *{SOURCE_FILES}.difference(absent),
                        "out_of_fold",
                        "registry",
                        "decision_log",
                    ],
                    related,
                ),
                outputs=["contenders", "is_refit_wanted"],
                name="refit_for_comparison",
            ),
            Node(
                func=number_policy,
                inputs=["contenders", "registry"],
                outputs="policy_numbers",
                name="number_policy",
                tags="writes_registry",
            ),
            Node(
                func=evaluate_policy,
                inputs=with_related_inputs(
                    [
                        PARAMETERS,
                        "policy",
                        "table",
                        "train_rows",
                        "test_rows",
                        "split_record",
                        *{SOURCE_FILES}.difference(absent),
                        "contenders",
                        "is_refit_wanted",
                        "policy_numbers",
                        "out_of_fold",
                    ],
                    related,
                ),
                outputs=["ledger", "summary"],
                name="evaluate_policy",
            ),
        ]
    )
