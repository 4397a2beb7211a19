"""Outcomes that are numbers."""
