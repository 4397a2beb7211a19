"""Features from the tables that are related to the one that is decided."""
