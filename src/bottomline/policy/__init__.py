"""From predictions to decisions: the problem, its rules, the ledger, and the policy."""
