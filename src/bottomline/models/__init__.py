"""From features to predictions: the learners, their ensemble, and models that users bring."""
