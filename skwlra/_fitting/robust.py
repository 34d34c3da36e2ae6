"""Preparing a fit under a robust loss.

A rough robust fit, the *pilot*, finds the wild values, and a *tamed* copy of the data has them
pulled in. That copy is standardised, searched and fitted under the squared loss like any other.
Its fit gives the scale of the noise, and the start of a last descent on the data itself.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import CENTER, FACTOR, OFFSET
from skwlra._data.source import Block, Source
from skwlra._fitting.problem import Problem
from skwlra._fitting.settings import Settings
from skwlra._fitting.starter import Starter
from skwlra._model.losses import Student
from skwlra._model.objective import Evaluation, Objective
from skwlra._robust.reweighting import ReweightedRegression
from skwlra._robust.scale import GEOMETRIC_MEAN
from skwlra._robust.winsorizing import winsorized_columns
from skwlra._solvers.lbfgs import lbfgs
from skwlra._solvers.progress import Progress, shown_on
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

_MOST_ROUNDS, _PASSES, _TOL, _SLACK = 12, 8, 2e-3, 1e-2
# The pilot ends once a round leaves this much of the noise's variance.
_SETTLED = 0.7
# What a squared residual counts for at least and at most in the next variance, beside the last.
_LEAST_SQUARE, _MOST_SQUARE = 1e-2, 1e2
# In deviations of the noise.
_WILD = 4.0
# With more unknowns than this for each entry, it is the penalty that limits what they absorb.
_MOST_ABSORBED = 0.5


def _freedom(objective: Objective, rank: int) -> float:
    (m, n), offsets = objective.source.shape, objective.offsets
    unknowns = rank * (m + n - rank) + n * offsets.fits_columns + m * len(offsets.row_ridges)
    return freedom(objective.source, unknowns)


def freedom(source: Source, unknowns: int) -> float:
    """The share of the noise's variance that a fit leaves in its residuals."""
    return 1 - min(unknowns / source.size, _MOST_ABSORBED)


def _least_variance(source: Source) -> float:
    return float(np.finfo(source.dtype).eps)


def _log_squares(
    block: Block, regression: ReweightedRegression, guesses: Array | None
) -> tuple[Array]:
    entries = block.own_entries
    scores = regression.solve(block, _SLACK) if guesses is None else guesses[block.rows]
    values, weights = standardized(entries, regression.scaling)
    squares = weights * (values - in_cells(entries, scores, regression.design)) ** 2
    ratios = np.clip(squares / regression.loss.scale**2, _LEAST_SQUARE, _MOST_SQUARE)
    return (entries.column_sums(np.log(ratios)),)


def variances(
    source: Source, regression: Any, guesses: Array | None, left: float
) -> tuple[float, Array]:
    """Of the noise, in all entries and in each column, for a fit whose `freedom` is `left`."""
    [logs], counts = source.sum(_log_squares, regression, guesses), source.column_counts
    # Twice the usual correction, since a robust fit leaves some residuals at nearly zero.
    unit = regression.loss.scale**2 / GEOMETRIC_MEAN / left**2
    common = max(unit * np.exp(logs.sum() / counts.sum()), _least_variance(source))
    return float(common), unit * np.exp(logs / np.maximum(counts, 1))


def pulled_in(entries: Entries, regression: ReweightedRegression, deviations: Array) -> Entries:
    """Each wild value is replaced by one that lies a single deviation from the fit."""
    scores = regression.solve(Block.of(entries), _SLACK / 10)
    values, weights = standardized(entries, regression.scaling)
    fitted = in_cells(entries, scores, regression.design)
    usual = deviations[entries.indices] / np.sqrt(weights)
    wild = np.flatnonzero(np.abs(values - fitted) > _WILD * usual)
    scaling, tamed = regression.scaling[entries.indices[wild]].T, entries.values.copy()
    near = fitted[wild] + np.sign(values[wild] - fitted[wild]) * usual[wild]
    tamed[wild] = (near + scaling[OFFSET]) / scaling[FACTOR] + scaling[CENTER]
    return replace(entries, values=tamed)


def winsorize_outliers(source: Source, settings: Settings, bar: ProgressBar) -> Source:
    """It does not depend on the user's seed or penalty, so that a checkpoint can know it again."""
    settings = replace(settings, penalty="frobenius", lam=None, polish="lbfgs", solver="adaptive")
    # A penalty that ignored the weights would make whole columns of low weight look wild.
    settings = replace(settings, scale=settings.scale or "weights", max_iter=_PASSES * _MOST_ROUNDS)
    settings = replace(settings, batch_size=source.shape[0])  # so that its rows are the data's
    problem = Problem.of(winsorized_columns(source), settings)
    start = Starter(problem, settings, np.random.default_rng(0)).start(settings.rank)
    shown, variance, at = shown_on(bar, "finding outliers"), 1.0, None
    for _ in range(_MOST_ROUNDS):
        lam = variance * settings.rank / source.shape[1]  # the noise over the scores' variance
        pilot = replace(problem.objective, source=source, loss=Student(variance**0.5), lam=lam)
        if at is None:
            at = start.evaluate(pilot, slack=_SLACK)
        else:
            at = pilot.evaluate(at.point, at, measure=True, slack=_SLACK)
        at = lbfgs(pilot, at, Progress(_PASSES, _TOL, shown, rough=True))
        before, regression = variance, pilot.regression(at.point)[0]
        variance, by_column = variances(
            source, regression, at.guesses, _freedom(pilot, settings.rank)
        )
        if variance > _SETTLED * before:
            break
    deviations = np.sqrt(np.maximum(by_column, variance))
    return source.transformed(pulled_in, regression, deviations)


def _loss(block: Block, regression: Regression) -> tuple[float]:
    return (regression.residual_sums(block, regression.solve(block), np.empty(0))[0],)


def noise_scale(tamed: Objective, fit: Evaluation) -> float:
    """The deviation of √w·r, from the fit to the tamed data."""
    [loss] = tamed.source.sum(_loss, tamed.regression(fit.point)[0])
    variance = loss / tamed.source.size / _freedom(tamed, fit.point.rank)
    return float(max(variance, _least_variance(tamed.source)) ** 0.5)
