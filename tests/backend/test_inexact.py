"""Rough passes beside exact solves in NumPy."""

import numpy as np
import pytest

from skwlra._backend.regression import Regression
from skwlra._optim import objective
from tests.backend import references
from tests.backend.cases import each_weighting, ragged_case
from tests.helpers import assert_close, each_dtype, each_penalty, each_route, planted, wlra


def value(case, scores):
    return references.sum_residuals(*case.data, case.design, scores)[0] + np.sum(
        scores**2 @ case.ridge
    )


@pytest.mark.sampled
@each_route
@each_dtype
@each_weighting
@pytest.mark.parametrize("k", [1, 8, 17, 64])
@pytest.mark.parametrize("inexactness", [1e-2, 1e-5])
def test_the_scores_are_within_the_inexactness_and_the_sums_are_theirs(
    inexactness, k, weighted, dtype
):
    case = ragged_case(k, dtype, weighted)
    best = references.solve_rows(*case.problem)
    scores, loss, products, totals = case.regression.inexact_sums(
        case.block, np.zeros_like(best), inexactness, with_totals=True
    )
    scores = scores.astype(np.float64)
    # The inexactness is an estimate, and no bound.
    assert value(case, scores) <= value(case, best) * (1 + 3 * inexactness)
    true_loss, true_products, true_sums = references.sum_residuals(*case.data, case.design, scores)
    assert_close(loss, true_loss, 10 * case.tolerance)
    assert_close(products, true_products, 10 * case.tolerance)
    assert_close(totals, true_sums[0], 10 * case.tolerance)


@each_route
def test_solved_rows_stay_solved():
    case = ragged_case(9, np.float64, True)
    best = references.solve_rows(*case.problem)
    scores, *_ = case.regression.inexact_sums(case.block, best, 1e-2, with_totals=False)
    assert_close(scores, best, 1e-10)


@each_penalty
def test_a_fit_by_inexact_passes_ends_where_an_exact_one_does(penalty, monkeypatch):
    X, W = planted((400, 150), rank=8, noise=1.0)
    calls, inexact_sums = [], Regression.inexact_sums

    def counted(*arguments, **options):
        calls.append(1)
        return inexact_sums(*arguments, **options)

    monkeypatch.setattr(Regression, "inexact_sums", counted)
    monkeypatch.setattr(objective, "_LEAST_INEXACT_ENTRIES", 0)
    inexact = wlra(8, penalty=penalty, tol=1e-6).fit(X, weights=W)
    assert calls
    monkeypatch.setattr(objective, "_LEAST_INEXACTNESS", np.inf)
    exact = wlra(8, penalty=penalty, tol=1e-6).fit(X, weights=W)
    assert inexact.objective_ == pytest.approx(exact.objective_, rel=1e-4)
