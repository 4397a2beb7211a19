"""The trees of every learner in one layout, and the compiled loops that predict with them."""
