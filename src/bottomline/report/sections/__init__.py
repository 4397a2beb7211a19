"""The report's topics, each with its figures, its sentences and its charts."""
