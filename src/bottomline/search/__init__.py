"""The search: spaces, asking and telling hyperopt, fold runs, and ``BayesSearchCV``."""
