"""Columns that are mostly zero, whose ties make a relation look better tested than it is."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from skwlra import WLRAImputer
from skwlra._models.bayes import sweep
from tests.helpers import bayesian
from verification.claims.laws._draws import draw
from verification.claims.laws._trial import Trial


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("seed", "estimator"),
    [
        (402692, "BayesianWLRA"),
        (403498, "BayesianWLRA"),
        (350362, "WLRAImputer"),
        (370450, "WLRAImputer"),
        (400331, "WLRAImputer"),
        (402302, "WLRAImputer"),
    ],
)
def test_new_rows_of_a_table_of_zeros_are_filled_as_well_as_by_its_means(seed, estimator):
    trial, rng = Trial(estimator, draw(seed, estimator)), np.random.default_rng(0)
    for share in (0.3, 0.5, 0.85) * 3:
        rows = replace(trial.problem.new, seen=rng.random(trial.problem.new.values.shape) < share)
        assert trial.gaps_of(rows).errors(trial.base.served(rows)).ratio < 1.2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [441969, 444852, 453291])
def test_rows_of_zeros_do_not_lend_a_block_of_gaps_huge_loadings(seed):
    trial = Trial("BayesianWLRA", draw(seed, "BayesianWLRA"))
    assert trial.gaps.errors(trial.base.answer).ratio < 1.2


def test_an_exact_total_of_such_columns_is_kept_in_ordinary_rows():
    parts = np.maximum(np.random.default_rng(0).normal(size=(300, 3)) - 0.5, 0)
    X = np.column_stack([parts, parts.sum(axis=1)])
    filled = bayesian().fit(X).reconstruct(np.where(np.arange(4) == 0, np.nan, X))
    assert_allclose(filled, X, atol=1e-3)


@pytest.mark.parametrize("seed", [1, 2, 7])
def test_an_exact_total_of_rare_large_amounts_is_kept_in_new_rows(seed):
    rng = np.random.default_rng(seed)
    parts = [rng.lognormal(0, 1, (m, 5)) * (rng.random((m, 5)) < 0.15) for m in (150, 1000)]
    X, new = (np.column_stack([each, each.sum(axis=1)]) for each in parts)
    holed, in_range = np.where(np.arange(6) == 5, np.nan, new), np.all(new <= X.max(axis=0), axis=1)
    assert_allclose(bayesian().fit(X).reconstruct(holed), new, atol=1e-3)
    filled = WLRAImputer(random_state=0).fit(X).transform(holed[in_range])
    assert_allclose(filled, new[in_range], atol=1e-3)


@pytest.mark.parametrize("missingness", ["random", "low"])
def test_a_sweep_that_rounding_ruins_is_undone(monkeypatch, missingness):
    rng, calls, real = np.random.default_rng(0), [], sweep.solve_from_sums

    def ruined(*arguments):
        calls.append(None)
        solved, squares = real(*arguments)
        return solved, squares * (np.nan if len(calls) > 12 else 1.0)

    full = rng.normal(rng.normal(size=(200, 2)) @ rng.normal(size=(2, 12)), 0.1)
    X = np.where(rng.random(full.shape) < 0.1, np.nan, full)
    monkeypatch.setattr(sweep, "solve_from_sums", ruined)
    model = bayesian(noise="columns", missingness=missingness).fit(X)
    assert len(calls) > 12
    assert np.abs(model.reconstruct(X) - full).mean() < 0.2


def test_a_fit_whose_first_sweep_is_ruined_has_not_converged(monkeypatch):
    real = sweep.solve_from_sums

    def ruined(*arguments):
        solved, squares = real(*arguments)
        return solved, squares * np.nan

    monkeypatch.setattr(sweep, "solve_from_sums", ruined)
    with pytest.warns(ConvergenceWarning):
        model = bayesian(noise="columns").fit(np.random.default_rng(0).normal(size=(200, 12)))
    assert not model.converged_
