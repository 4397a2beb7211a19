"""Names that have moved."""

from bottomline.report.comparison import Rows as Rows  # moved
from bottomline.report.comparison import compare_with_live as compare_with_live  # moved
from bottomline.report.comparison import knowing_its_rows as knowing_its_rows  # moved
from bottomline.report.comparison import score_over_no_model as score_over_no_model  # moved
