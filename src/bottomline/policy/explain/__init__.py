"""Why a row got its decision: Shapley values, and reasons in words."""
