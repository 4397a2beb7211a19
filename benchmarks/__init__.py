"""Bottomline beside its peers, and the speed of its engine. See docs/methods/benchmarks.md."""
