"""The evaluation pipeline."""

from collections.abc import Sequence

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.evaluation.nodes import (
    evaluate_policy,
    number_policy,
    refit_for_comparison,
)
from bottomline.pipelines.related import STORED, gathering
from bottomline.pipelines.wiring import PARAMETERS


def create_pipeline(related: Sequence[str] = ()) -> Pipeline:
    """Return the nodes from a policy to its ledger and its summary."""
    tables = [STORED] * bool(related)
    return Pipeline(
        [
            *gathering(related, STORED),
            Node(
                func=refit_for_comparison,
                inputs=[
                    PARAMETERS,
                    "policy",
                    "table",
                    "train_rows",
                    "test_rows",
                    "split_record",
                    "out_of_fold",
                    "registry",
                    "decision_log",
                    *tables,
                ],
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
                inputs=[
                    PARAMETERS,
                    "policy",
                    "table",
                    "train_rows",
                    "test_rows",
                    "split_record",
                    "contenders",
                    "is_refit_wanted",
                    "policy_numbers",
                    *tables,
                ],
                outputs=["ledger", "summary"],
                name="evaluate_policy",
            ),
        ]
    )
