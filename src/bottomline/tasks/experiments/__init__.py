"""Outcomes of either kind that the actions change."""
