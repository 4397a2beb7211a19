"""The steps from a table in a file to a policy that can decide such files."""
