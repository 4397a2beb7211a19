"""The node from a project's checked rows to its training rows and test rows."""

import logging

import pandas as pd

from bottomline.data.columns import STANDS_FOR
from bottomline.data.reading import check_size
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.next_table import with_logged_formats
from bottomline.deploy.table_check import TableCheck
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import code_digest, require_same_rows
from bottomline.report.every_row import WHOLE_FOR_A_BUDGET
from bottomline.training.holdout import split_table
from bottomline.training.large import evenly_drawn
from bottomline.training.tables import RowRecord, with_dates

logger = logging.getLogger(__name__)


@naming_parameters()
def split_rows(
    parameters: Parameters,
    table: pd.DataFrame,
    table_record: RowRecord,
    decision_log: DecisionLog | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame, RowRecord]:
    """Hold out the test rows. A row that is too late, or in one of their groups, trains nothing."""
    require_same_rows(table_record, parameters.data)
    setup, split = parameters.setup(table), parameters.split
    record = table_record | {"split": split.model_dump()}
    if decision_log:
        own = [parameters.objective.model_dump(), code_digest(parameters.objective)]
        check = TableCheck(
            evenly_drawn(with_dates(table, record)),
            setup.columns,
            setup.objective.hidden_actions,
            own,
        )
        check.check(decision_log, parameters.monitoring.ignore_runs)
        record = with_logged_formats(record, decision_log)
    train, test, record = split_table(setup, table, record, split.test_size, parameters.seed)
    tested = round(test[STANDS_FOR].fillna(1).sum()) if STANDS_FOR in test else len(test)
    if parameters.scoring.budget is not None:
        check_size("The test", test.shape[1], tested * test.shape[1], WHOLE_FOR_A_BUDGET)
    about = "about " * ("sample" in record)
    logger.info(
        "Fitting on %s rows and holding out %s.",
        f"{about}{record['train_rows']:,}",
        f"{about}{tested:,}",
    )
    if young := record.get("too_young"):
        logger.info("Left out %s rows that are younger than the gap.", f"{young:,}")
    return train, test, record
