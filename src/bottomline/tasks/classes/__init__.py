"""Outcomes that are classes."""
