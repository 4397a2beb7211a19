"""Tune gradient-boosted classifiers for money, not accuracy."""

from bottomline.decisions.policy import Policy, load_policy
from bottomline.errors import InputError
from bottomline.evaluation.evaluating import evaluate
from bottomline.objectives import (
    BinaryClassificationObjective,
    CostBenefitMatrix,
    FraudCost,
    LeadScoring,
    PayoffTable,
    SensitivityLowAlert,
)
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
    "SensitivityLowAlert",
    "evaluate",
    "load_policy",
]
