"""Counting money: what decisions earned on some rows, and how sure a gain is."""
