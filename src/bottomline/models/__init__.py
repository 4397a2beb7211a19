"""From a table to probabilities: column preparation, learners, their blend and calibration."""
