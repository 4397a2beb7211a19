"""Tune gradient-boosted classifiers for money, not accuracy."""

from bottomline.decisions.policy import Policy, load_policy
from bottomline.errors import InputError
from bottomline.objectives import (
    BinaryClassificationObjective,
    CostBenefitMatrix,
    FraudCost,
    LeadScoring,
    PayoffTable,
    SensitivityLowAlert,
)
from bottomline.report.reports import Report, evaluate
from bottomline.search.bayes_search import BayesSearchCV

__all__ = [
    "BayesSearchCV",
    "BinaryClassificationObjective",
    "CostBenefitMatrix",
    "FraudCost",
    "InputError",
    "LeadScoring",
    "PayoffTable",
    "Policy",
    "Report",
    "SensitivityLowAlert",
    "evaluate",
    "load_policy",
]
