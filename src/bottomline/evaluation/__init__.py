"""A policy on labelled rows: the ledger, and what it adds up to."""
