"""From parsed columns to a learner's features, and the checks that read those."""
