"""What a decision is worth."""

from bottomline.objectives.base import Objective
from bottomline.objectives.binary import BinaryClassificationObjective
from bottomline.objectives.fraud import FraudCost
from bottomline.objectives.metrics import Metric, MetricTargets
from bottomline.objectives.presets import CostBenefitMatrix, LeadScoring, SensitivityLowAlert
from bottomline.objectives.quantities import Newsvendor, QuantityPayoff
from bottomline.objectives.regression import RegressionObjective
from bottomline.objectives.table import PayoffTable

__all__ = [
    "BinaryClassificationObjective",
    "CostBenefitMatrix",
    "FraudCost",
    "LeadScoring",
    "Metric",
    "MetricTargets",
    "Newsvendor",
    "Objective",
    "PayoffTable",
    "QuantityPayoff",
    "RegressionObjective",
    "SensitivityLowAlert",
]
