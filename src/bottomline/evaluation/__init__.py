"""Names that have moved to ``report``."""
