"""Under an automatic lam, residuals are in standard errors whatever that lam is."""

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

from skwlra import RiemannianWLRA, WeightedNMF


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_gaps_beside_a_large_column_do_not_make_ordinary_rows_strange(share):
    X = load_wine().data
    X[np.random.default_rng(0).random(X.shape) < share] = np.nan
    model = RiemannianWLRA(4).fit(X)
    assert np.nanmean(model.residuals(X) ** 2) == pytest.approx(1.0, abs=0.3)


@pytest.mark.parametrize("kind", [RiemannianWLRA, WeightedNMF])
@pytest.mark.parametrize("count", [1, 2])
def test_a_wild_row_with_no_more_entries_than_components_is_strange(kind, count):
    X = load_iris().data
    rows = np.where(np.arange(4) < count, [X[0], X[0] * [10, 1, 1, 1]], np.nan)
    ordinary, wild = kind(2, random_state=0).fit(X).residuals(rows)[:, 0]
    assert abs(ordinary) < 2
    assert wild == pytest.approx((rows[1, 0] - X[:, 0].mean()) / X[:, 0].std(), rel=0.1)
