"""The objective's gradient, against central differences of its value."""

from dataclasses import replace
from operator import attrgetter

import numpy as np
import pytest

from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.source import RowBatch
from skwlra._models.bayes.pilot import find_outliers
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.settings import check_settings
from skwlra._optim.point import Point
from tests.helpers import assert_close, each_center, each_penalty, each_scale, planted, wlra

STEP = 1e-5


def objective_and_point(lam, **parameters):
    X, weights = planted((30, 9), noise=0.5)
    X += np.linspace(-4, 4, len(X))[:, None]  # so that row offsets are not shrunk to nothing
    seen = ~np.isnan(X)
    indptr = np.cumsum([0, *seen.sum(axis=1)])
    entries = Entries(indptr, np.nonzero(seen)[1], X[seen], weights[seen], X.shape[1])
    settings = check_settings(wlra(**parameters).get_params(), find_outliers)
    problem = Problem.of(source_of(entries), settings)
    objective, offsets = replace(problem.objective, lam=lam), problem.offsets

    rng = np.random.default_rng(1)
    factor = rng.normal(size=(X.shape[1], settings.rank))
    if lam == 0 or settings.penalty == "frobenius":
        factor = np.linalg.qr(factor)[0]
    if settings.center:
        offsets = offsets + rng.normal(0, 0.3, len(offsets))
    return objective, Point.of(factor, offsets)


def central_differences(objective, point):
    """The slope along the tangent part of each coordinate that is free to move."""
    slopes = np.zeros_like(point.stacked)
    for at in np.ndindex(len(slopes), point.rank + objective.offsets.fits_columns):
        step = np.zeros_like(slopes)
        step[at] = STEP
        step = objective.projection(point, Point(step))
        ahead = objective.evaluate(objective.retraction(point, step))
        behind = objective.evaluate(objective.retraction(point, -1 * step))
        slopes[at] = (ahead.value - behind.value) / (2 * STEP)
    return slopes


@each_penalty
@each_center
@each_scale
@pytest.mark.parametrize("lam", [0.0, 0.7])
def test_gradient_matches_central_differences(lam, scale, center, penalty):
    objective, point = objective_and_point(lam, penalty=penalty, center=center, scale=scale)
    gradient, slopes = objective.evaluate(point).gradient, central_differences(objective, point)
    assert_close(gradient.V, slopes[:, :-1], 1e-6)
    assert_close(gradient.offsets, slopes[:, -1], 1e-6)


@each_penalty
@each_center
def test_equal_batches_average_to_the_full_pass(center, penalty):
    objective, point = objective_and_point(0.7, penalty=penalty, center=center)
    full = objective.evaluate(point)
    rows = RowBatch.shuffled(objective.source.shape[0], np.random.default_rng(0))
    batches = map(objective.source.batch, rows.split(len(rows) // 2))
    parts = [objective.evaluate(point, full, batch=batch) for batch in batches]
    assert np.ptp([part.value for part in parts]) > 0
    for name in ("value", "gradient.stacked", "gram"):
        mean = np.mean([attrgetter(name)(part) for part in parts], axis=0)
        assert_close(mean, attrgetter(name)(full), 1e-12)
