"""Where the data says little, the answer is typical, its error bar wide, and the rest unchanged."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from verification._literal import Array
from verification.claims.laws._errors import A_LITTLE, TWICE, Clicks, Reading, at_most
from verification.claims.laws._fits import Fit
from verification.claims.laws._problem import Problem, Rows
from verification.claims.laws._trial import Trial

_SHORT, _LONG = 3, 10  # entries in a column
_NEAR = 0.5  # standard deviations, about as far as a skewed column's median is from its mean
_EMPTY, _CONSTANT, _COPY = -3, -2, -1  # the columns that are added


def check(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    if trial.has_dropout:  # there a gap says that its value is low
        return
    yield from _new_rows(trial, rng)
    problem, (m, n) = trial.problem, trial.problem.train.values.shape
    counts = problem.train.seen.sum(axis=0)
    long = np.flatnonzero(counts >= min(_LONG, counts.max()))
    like = long[np.argsort(problem.spread[long])[len(long) // 2]]
    # A model without offsets cannot fit a far constant but by changing the rows that hold it.
    distance = 30 * int(rng.integers(2)) * trial.has_offsets
    fit = trial.fit(_with_poor_lines(trial, like, distance, rng))
    others = fit.answer[: len(trial.base.answer), :n]
    yield trial.same_error("with short and empty lines", others, trial.base.answer, A_LITTLE)

    fitted = fit.fitted()
    if trial.is_clicks:
        yield from _poor_lines_of_clicks(trial, fitted)
        return
    outside = _outside_typical(problem.train.take(columns=long), fitted[m, long])
    what = "an empty row's distance from typical values, in standard deviations,"
    yield at_most(what, _rms(outside / problem.spread[long]), _NEAR)
    yield from _poor_columns(trial, fit.problem, fitted[:m], distance)
    if trial.estimator == "BayesianWLRA":
        yield from _wide_error_bars(fit, long)


def _new_rows(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    new = trial.problem.new
    m, n = new.values.shape
    known = new.seen if trial.is_clicks else np.ones((m, n), bool)
    order = np.where(known, rng.random((m, n)), np.inf).argsort(axis=1).argsort(axis=1)
    patterns = {"in new rows of one or two entries": order < rng.integers(1, 3, (m, 1))}
    if not trial.is_clicks:
        patterns["in new rows that lack half the columns"] = rng.permutation(n) < n // 2
    for what, seen in patterns.items():
        rows = replace(new, seen=known & seen)
        gaps = trial.gaps_of(rows)
        yield trial.no_worse_than_plain(what, trial.base.served(rows), gaps, A_LITTLE)


def _with_poor_lines(trial: Trial, like: int, distance: float, rng: np.random.Generator) -> Problem:
    """Add an empty row, and columns like a given one that are empty, constant and short."""
    m, n = trial.problem.train.values.shape
    problem = trial.problem.with_columns(np.r_[:n, like, like, like])
    train, new = problem.train.take(np.r_[:m, 0]), problem.new
    train.seen[m] = train.seen[:, n:] = new.seen[:, n:] = False
    if train.labelled is not None:
        train.labelled[m] = False
    if not trial.is_clicks:
        train.values[:, _CONSTANT] = np.median(train.values[:, like])
        train.values[:, _CONSTANT] += distance * problem.spread[like]
        # Its entries have no noise, so a light weight would understate them.
        train.W[:, _CONSTANT] = np.median(train.W[:, like])
        ordinary = np.flatnonzero(train.W[:m, like] >= np.median(train.W[:m, like]))
        for column in (_CONSTANT, _COPY):
            train.seen[rng.choice(ordinary, _SHORT, replace=False), column] = True
    return replace(problem, train=train)


def _outside_typical(rows: Rows, values: Array) -> Array:
    """The distance from the range of each column's quartiles and means."""
    typical = [*np.nanquantile(rows.X, [0.25, 0.75], axis=0), rows.means(), rows.means(False)]
    return values - np.clip(values, np.min(typical, axis=0), np.max(typical, axis=0))


def _poor_columns(
    trial: Trial, problem: Problem, fitted: Array, distance: float
) -> Iterator[Reading]:
    train, spread = problem.train.take(slice(-1)), problem.spread[_COPY]
    off = _rms(fitted[:, _CONSTANT] - train.values[:, _CONSTANT]) / spread
    what = "a short constant column's error, in standard deviations,"
    if problem.kind.get("loss") != "poisson":  # counts always have noise, and tie only by chance
        yield at_most(what, off, max(1, A_LITTLE * distance))

    gaps, values = ~train.seen[:, _COPY], train.values[:, _COPY]
    plain = max(_rms((train.means(False)[_COPY] - values)[gaps]), spread)
    what = "a short column's error over that of its mean"
    yield at_most(what, _rms((fitted[:, _COPY] - values)[gaps]) / plain, TWICE)

    if not trial.is_imputer:  # whose columns share no unit, and which follows scikit-learn here
        means, empty = trial.problem.train.means(), fitted[:, _EMPTY]
        outside = empty - np.clip(empty, np.nanmin(means), np.nanmax(means))
        what = "an empty column's distance from the others' means, in standard deviations,"
        yield at_most(what, _rms(outside) / problem.spread.max(), 1)


def _wide_error_bars(fit: Fit, long: Array) -> Iterator[Reading]:
    train = fit.problem.train
    weights = np.median(train.W, axis=0)
    _, std = fit.model.predict_entries(*np.indices(train.W.shape), return_std=True, weights=weights)
    # Half the distance between the quartiles is below the standard deviation, skewed or not.
    least = np.diff(np.nanquantile(train.X[:, long], [0.25, 0.75], axis=0), axis=0)[0] / 2
    least = np.minimum(least, fit.problem.spread[long] / TWICE)
    what = "half the columns' spread over the error bar"
    yield at_most(f"in an empty row, {what}", np.median(least / std[-1, long]), 1)
    yield at_most(f"in an empty column, {what}", least.min() / np.median(std[:, _EMPTY]), 1)


def _poor_lines_of_clicks(trial: Trial, places: Array) -> Iterator[Reading]:
    new = trial.problem.new
    gaps = Clicks(trial.problem, replace(new, seen=np.zeros_like(new.seen)))
    answer = np.broadcast_to(places[-1, :_EMPTY], new.seen.shape)
    yield trial.no_worse_than_plain("for a user without clicks", answer, gaps, A_LITTLE)
    leads = np.mean(places[:, _EMPTY:].max(axis=1) == 0)
    yield at_most("the share of lists that an item without clicks leads", leads, A_LITTLE)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
