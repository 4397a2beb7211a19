"""A policy on labelled rows: the ledger, what it adds up to, and how far to trust that."""
