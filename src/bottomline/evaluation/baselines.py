"""Names that have moved."""

from bottomline.report.current_rule import baseline_actions as baseline_actions  # moved
from bottomline.report.current_rule import baseline_column as baseline_column  # moved
from bottomline.report.current_rule import baseline_columns as baseline_columns  # moved
