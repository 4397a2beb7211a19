"""What a decision is worth."""

from bottomline.objectives.base import BinaryClassificationObjective, Objective
from bottomline.objectives.fraud import FraudCost
from bottomline.objectives.metrics import Metric, MetricTargets
from bottomline.objectives.payoffs import CostBenefitMatrix, LeadScoring

__all__ = [
    "BinaryClassificationObjective",
    "CostBenefitMatrix",
    "FraudCost",
    "LeadScoring",
    "Metric",
    "MetricTargets",
    "Objective",
]
