"""The node from a project's checked rows to its training rows and test rows."""

import pandas as pd

from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import require_same_rows
from bottomline.training.holdout import split_table
from bottomline.training.tables import RowRecord


@naming_parameters()
def split_rows(
    parameters: Parameters, table: pd.DataFrame, table_record: RowRecord
) -> tuple[pd.DataFrame, pd.DataFrame, RowRecord]:
    """Hold out the test rows. A row that is too late, or in one of their groups, trains nothing."""
    require_same_rows(table_record, parameters.data)
    setup, split = parameters.setup(table), parameters.split
    record = table_record | {"split": split.model_dump()}
    return split_table(setup, table, record, split.test_size, parameters.seed)
