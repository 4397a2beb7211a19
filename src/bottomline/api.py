"""The names that ``bottomline`` offers."""

from bottomline.backtesting.running import backtest
from bottomline.data.related import Related
from bottomline.errors import InputError
from bottomline.objectives import (
    BinaryClassificationObjective,
    CostBenefitMatrix,
    FraudCost,
    LeadScoring,
    Newsvendor,
    PayoffTable,
    QuantityPayoff,
    RegressionObjective,
    SensitivityLowAlert,
)
from bottomline.objectives.business_rules import Rule
from bottomline.policy.fitting import fit_policy
from bottomline.policy.policy import Policy, load_policy
from bottomline.report.alternatives import find_alternatives
from bottomline.report.reports import Report, evaluate
from bottomline.search.bayes_search import BayesSearchCV

__all__ = [
    "BayesSearchCV",
    "BinaryClassificationObjective",
    "CostBenefitMatrix",
    "FraudCost",
    "InputError",
    "LeadScoring",
    "Newsvendor",
    "PayoffTable",
    "Policy",
    "QuantityPayoff",
    "RegressionObjective",
    "Related",
    "Report",
    "Rule",
    "SensitivityLowAlert",
    "backtest",
    "evaluate",
    "find_alternatives",
    "fit_policy",
    "load_policy",
]
