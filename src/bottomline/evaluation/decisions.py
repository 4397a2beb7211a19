"""Names that have moved."""

from bottomline.report.evaluation import Evaluation as Evaluation  # moved
