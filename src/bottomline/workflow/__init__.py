"""The steps from a table and its parameters to a policy, a report and decisions."""
