"""A stray zero, a failed run or a few flags leave the rest of a table nearly as it was."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from skwlra import WLRAImputer
from tests.helpers import bayesian


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def intensities():
    """Logarithms for 500 proteins in 12 samples, and those of them that were detected."""
    rng = np.random.default_rng(0)
    full = rng.normal(rng.normal(24, 2, (500, 1)), 0.3 * rng.lognormal(0, 0.5, (500, 1)), (500, 12))
    return full, np.where(rng.normal(full, 0.5) < np.quantile(full, 0.2), np.nan, full), rng


def test_a_row_of_zeros_does_not_flatten_the_curve_of_dropout():
    full, X, _ = intensities()
    alone, spoilt = (
        rms((bayesian(missingness="low").fit(Y).reconstruct(X) - full)[np.isnan(X)])
        for Y in (X, np.vstack([X, np.zeros(12)]))
    )
    assert spoilt < 1.5 * alone


def test_a_failed_run_does_not_make_a_robust_fit_of_dropout_diverge():
    full, X, rng = intensities()
    failed = np.where(rng.random(500) < 0.05, rng.normal(full.mean(axis=1), 0.3), np.nan)
    model = bayesian(missingness="low", loss="student").fit(np.vstack([X.T, failed]))
    rows, columns = np.nonzero(np.isnan(X.T))
    plain = np.nanmean(X) - full.T[rows, columns]
    assert rms(model.predict_entries(rows, columns) - full.T[rows, columns]) < rms(plain) / 2


@pytest.mark.parametrize(("loss", "count"), [("squared", 20), ("student", 8)])
def test_rare_flags_do_not_narrow_the_other_columns_error_bars(loss, count):
    rng = np.random.default_rng(0)
    full = rng.normal(rng.normal(size=(600, 3)) @ rng.normal(size=(3, 10)))
    X = np.hstack([full, rng.random((600, count)) < 0.02])
    X[rng.random(X.shape) < 0.2] = np.nan
    gaps = np.nonzero(np.isnan(X[:, :10]))
    values, std = bayesian(loss=loss).fit(X).predict_entries(*gaps, return_std=True)
    assert np.mean(np.abs(values - full[gaps]) < 1.645 * std) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("code", [0.0, -999.0])
def test_one_blank_or_code_leaves_a_column_with_limits_on_its_scale(code):
    full = load_breast_cancer().data[:300, 10:16]
    limits = np.quantile(full, 0.25, axis=0)
    below, X = full < limits, np.maximum(full, limits)
    spoilt = X.copy()
    spoilt[np.argmin(below[:, 0]), 0] = code
    alone, beside = (
        WLRAImputer(random_state=0).fit_transform(Y, below=below)[below[:, 0], 0]
        for Y in (X, spoilt)
    )
    assert rms(beside - alone) < 0.05 * limits[0]
