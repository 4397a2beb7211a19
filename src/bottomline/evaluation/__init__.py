"""A policy on labelled rows: what it earned, and how far to trust that."""
