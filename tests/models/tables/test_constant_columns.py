"""A column that has shown a single value has no unit, so the others' must not matter to it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skwlra import WLRAImputer


def table(count):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.gamma(2, 2, (60, 1)) * rng.uniform(1, 2, 5), 0.3)
    X[:count, 0], X[count:, 0] = 0.02, np.nan
    return X


@pytest.mark.parametrize("count", [1, 3])
def test_its_gaps_get_that_value(count):
    assert_array_equal(WLRAImputer(random_state=0).fit_transform(table(count))[:, 0], 0.02)


def test_its_draws_still_vary():
    drawn = WLRAImputer(sample_posterior=True, random_state=0).fit_transform(table(1))
    assert drawn[1:, 0].std() > 0


@pytest.mark.parametrize("width", [5, 150])  # drawn by a full covariance, and by the linear model
@pytest.mark.parametrize("unit", [1e-4, -5e4, 0.0])
def test_its_draws_follow_its_unit(unit, width):
    X = np.random.default_rng(0).normal(size=(202, width))
    X[:2, 0], X[2:, 0] = unit, np.nan
    drawn = WLRAImputer(n_clusters=1, sample_posterior=True, random_state=0).fit_transform(X)[2:, 0]
    # 200 draws give their deviation to 5%, and their mean to 3.5%.
    assert drawn.std() == pytest.approx(abs(unit) / 2, rel=0.2)
    assert drawn.mean() == pytest.approx(unit, rel=0.15)


def test_its_draws_lie_between_its_bounds():
    sampler = WLRAImputer(sample_posterior=True, min_value=0.01, max_value=0.025, random_state=0)
    drawn = sampler.fit_transform(table(1))[:, 0]
    assert np.all((drawn > 0.01) & (drawn < 0.025))
