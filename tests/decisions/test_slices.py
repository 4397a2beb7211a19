"""The compiled scenarios and quantiles against the transform and the interpolation themselves."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bottomline.data.numeric_labels import POWERS, PowerTransform
from bottomline.decisions.predictions.distributions import (
    LEVELS,
    SHARES,
    SLICES,
    CalibratedDistribution,
    Shape,
)


@given(st.integers(0, 999), st.sampled_from([1, *POWERS, 0]), st.integers(1, 5), st.booleans())
def test_scenarios_and_quantiles_follow_from_the_shape(seed, power, knots, whole):
    rng = np.random.default_rng(seed)
    transform, bounds = PowerTransform(2.0, 0.7, power, 1.0, 1.5), (-4.0, 60.0)
    residuals = np.sort(rng.normal(size=(knots, SLICES)))
    shape = Shape(transform, np.sort(rng.normal(size=knots)), residuals, bounds, whole)

    def outcomes_at(scaled):
        values = transform.inverse(scaled)
        return (values.round() if whole else values).clip(*bounds)

    centre, spread, levels = 2 * rng.normal(size=9), rng.random(9), rng.random(9)
    plain = CalibratedDistribution(shape, np.column_stack([centre, 0 * centre, centre, spread]))
    own = np.array([np.interp(centre, shape.knots, one) for one in residuals.T])
    values, chances = plain.scenarios()
    np.testing.assert_allclose(values[1:], outcomes_at(centre + spread * own))
    np.testing.assert_allclose(chances[1:], np.tile(SHARES[:, None], 9))
    at_levels = [np.interp(level, LEVELS, one) for level, one in zip(levels, own.T, strict=True)]
    quantiles = outcomes_at(centre + spread * at_levels)
    np.testing.assert_allclose(plain.quantile(levels), quantiles)

    mixed = CalibratedDistribution(shape, plain.parameters + np.array([0, 0.3, 0, 0]))
    values, chances = mixed.scenarios()
    found = mixed.quantile(levels)
    assert ((chances * (values < found)).sum(axis=0) <= levels + 0.02).all()
    assert ((chances * (values <= found)).sum(axis=0) >= levels - 0.02).all()
