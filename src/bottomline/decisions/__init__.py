"""Turning predictions into decisions: rules, action spaces, and the solvers of constraints."""
