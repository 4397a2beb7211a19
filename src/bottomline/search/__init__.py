"""The search: spaces, scheduling, pruning, the journal, the workers, and ``BayesSearchCV``."""
