"""A run's summary in words, in figures and as a page."""
