"""Two or three entries may lie close by chance, and an ordinary value then looks far out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skwlra import WLRAImputer
from skwlra._backend.clusters import Cells
from skwlra._models.tables.mixture import Mixture


def fitted(count):
    rng = np.random.default_rng(0)
    scores = np.append(np.linspace(-0.1, 0.1, count), rng.normal(size=100))
    X = rng.normal(np.outer(scores, [1.0, 2.0, -1.0, 1.5]), 0.1)
    X[count:, 0] = np.nan
    return WLRAImputer(random_state=0).fit(X)


def alone(values, n_columns=4):
    return np.pad(np.c_[values], ((0, 0), (0, n_columns - 1)), constant_values=np.nan)


@pytest.mark.parametrize("count", [2, 3])
def test_a_value_beyond_a_loose_fit_informs_no_other_cell(count):
    filled = fitted(count).transform(alone([-1.0, 1.0, np.nan]))
    assert_array_equal(filled[:2, 0], [-1.0, 1.0])
    assert_allclose(filled[:2, 1:], filled[[2, 2], 1:], atol=1e-12)


def test_the_linear_model_extrapolates_from_three_entries_on_a_line():
    imputer = WLRAImputer(n_clusters=1, random_state=0).fit(np.outer([1, 2, 3], [1, 2, 3]))
    assert_allclose(imputer.transform(alone([6.0], 3)), [[6, 12, 18]], rtol=1e-3)


@pytest.mark.parametrize("count", [4, 6])
def test_the_draws_of_a_short_column_fill_students_prediction_interval(count):
    rng = np.random.default_rng(0)
    values, sites = rng.normal(size=(100, 2)), np.full((100, 2), np.inf)
    # The other column is zero beside these entries, so there the textbook's interval applies.
    values[:count] = np.column_stack([stats.zscore(values[:count, 0]), np.zeros(count)])
    cells = Cells(values, sites).without(np.outer(np.arange(100) >= count, [1, 0]) > 0)
    model, noise = Mixture.single(cells, np.zeros(2, bool)), np.ones(2)
    rows = Cells(np.zeros((100, 2)), np.tile([0, np.inf], (100, 1)))
    draws = [model.resampled(cells, noise, rng).draw(rows, rng)[:, 0] for _ in range(300)]
    margin = stats.t.ppf(0.95, count - 1) * stats.tstd(values[:count, 0]) * (1 + 1 / count) ** 0.5
    # 300 refits give the share to 0.01. A bootstrap alone puts under 0.03 outside.
    assert np.mean(np.abs(draws) > margin) == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize(("count", "width", "noise"), [(30, 13, 1.0), (12, 5, 0.1)])
def test_the_draws_of_a_short_column_allow_for_its_slopes(count, width, noise):
    rng, held, spreads = np.random.default_rng(0), [], []
    holes = np.outer(np.arange(300) >= count, np.arange(width) == 0)
    for _ in range(30):
        full = rng.normal(rng.normal(size=(300, 1)), noise, (300, width))
        cells = Cells(full, np.full(full.shape, np.inf)).without(holes)
        model, variances = Mixture.single(cells, np.zeros(width, bool)), np.full(width, noise**2)
        draws = [model.resampled(cells, variances, rng).draw(cells, rng)[holes] for _ in range(9)]
        held.append(np.mean((np.min(draws, 0) < full[holes]) & (full[holes] < np.max(draws, 0))))
        spreads.append(np.std(draws - full[holes]) / (noise * 2**0.5))
    # The range of nine draws holds the value with a chance of 0.8, which 30 tables give to 0.02.
    assert np.mean(held) == pytest.approx(0.8, abs=0.06)
    assert np.median(spreads) < 2
