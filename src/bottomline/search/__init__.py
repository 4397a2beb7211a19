"""The search: spaces, ask and tell, fold runs, racing, the journal, and ``BayesSearchCV``."""
