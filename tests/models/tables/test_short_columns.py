"""Two or three entries may lie close by chance, and an ordinary value then looks far out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skwlra import WLRAImputer


def fitted(count):
    rng = np.random.default_rng(0)
    scores = np.append(np.linspace(-0.15, 0.15, count), rng.normal(size=100))
    X = rng.normal(np.outer(scores, [1.0, 2.0, -1.0, 1.5]), 0.02)
    X[count:, 0] = np.nan
    return WLRAImputer(random_state=0).fit(X), X


def alone(values):
    return np.pad(np.c_[values], ((0, 0), (0, 3)), constant_values=np.nan)


@pytest.mark.parametrize("count", [2, 3])
def test_a_new_value_informs_its_row_as_the_nearest_training_value_would(count):
    imputer, X = fitted(count)
    ends = [np.nanmin(X[:, 0]), np.nanmax(X[:, 0])]
    filled = imputer.transform(alone([-1.0, 1.0]))
    assert_array_equal(filled[:, 0], [-1.0, 1.0])
    assert_array_equal(filled[:, 1:], imputer.transform(alone(ends))[:, 1:])
    assert filled[0, 1] < filled[1, 1]


def test_a_longer_column_still_extrapolates():
    assert fitted(12)[0].transform(alone([0.4]))[0, 1] == pytest.approx(0.8, abs=0.15)
