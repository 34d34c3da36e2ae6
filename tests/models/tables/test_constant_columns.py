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
