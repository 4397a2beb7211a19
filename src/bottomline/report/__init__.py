"""An evaluation in words, in charts and as a page."""
