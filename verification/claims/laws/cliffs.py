"""A few entries, rows or levels fewer change the error a little."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from verification._literal import Array
from verification.claims.laws._draws import round_number_below
from verification.claims.laws._errors import A_LITTLE, Reading
from verification.claims.laws._problem import Rows
from verification.claims.laws._trial import Trial

_FEW = 0.03  # the largest share of the data that is taken away, unless that is one entry


def check(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    # Data is taken away, since an entry that is added to a band or a form can rightly say much.
    problem, train = trial.problem, trial.problem.train
    count = train.seen.sum()
    surplus = count - round_number_below(count) + 1
    surplus = surplus if surplus <= _FEW * count else 1 + count // 200
    if train.labels is not None and _FEW * len(set(train.labels)) > 1:
        what, kept = "with one level fewer", train.labels != rng.choice(train.labels)
    elif trial.has_dropout or (_FEW * len(train.seen) > 1 and rng.random() < 0.5):
        what, kept = "with a few rows fewer", _without_rows(train, surplus, rng)
    else:
        fewer = problem.with_train(seen=_without_entries(train, surplus, rng))
        what, answer = f"with {surplus} entries fewer", trial.fit(fewer).answer
        yield trial.same_error(what, answer, trial.base.answer, A_LITTLE)
        return
    answer = trial.base.answer.copy()
    fit = trial.fit(replace(problem, train=train.take(kept)))
    answer[slice(None) if problem.is_served else kept] = fit.answer
    yield trial.same_error(what, answer, trial.base.answer, A_LITTLE)


def _dispensable(rows: Rows) -> Array:
    """The entries that are neither heavy nor among the few of their column."""
    is_light = np.median(rows.W, axis=0) >= rows.W
    return rows.seen & is_light & (rows.seen.sum(axis=0) >= np.median(rows.seen.sum(axis=0)))


def _without_entries(rows: Rows, count: int, rng: np.random.Generator) -> Array:
    in_long_row = rows.seen.sum(axis=1) >= np.median(rows.seen.sum(axis=1))
    seen = rows.seen.copy()
    candidates = np.flatnonzero(_dispensable(rows) & in_long_row[:, None])
    seen.flat[rng.permutation(candidates)[:count]] = False
    return seen


def _without_rows(rows: Rows, count: int, rng: np.random.Generator) -> Array:
    """Leave out `count` entries or just over, in the rows that hold least of any column."""
    weights = rows.W * rows.seen
    shares = (weights / np.maximum(weights.sum(axis=0), np.finfo(float).tiny)).max(axis=1)
    order = rng.permutation(np.flatnonzero(shares <= np.median(shares)))
    last = np.searchsorted(rows.seen[order].sum(axis=1).cumsum(), count)
    return ~np.isin(np.arange(len(shares)), order[: last + 1])
