"""A wild value spoils no other cell, and is found."""

from collections.abc import Iterator

import numpy as np

from verification._drawn import log_uniform
from verification.claims.laws._errors import A_LITTLE, Reading, at_most
from verification.claims.laws._trial import Trial

_MOVED = 3  # standard deviations of its column, by which a cell counts as spoilt
_FOUND = 5  # standard errors, from which docs/outliers.md calls a residual wild


def check(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    problem, train = trial.problem, trial.problem.train
    # To a robust loss, all that is not zero is wild where most values are.
    if trial.is_clicks or trial.has_dropout:
        return
    if problem.kind["margin"] == "many zeros" and not trial.is_imputer:
        return
    if (cell := _outvoted_cell(trial, rng)) is None:
        return
    losses = ["student"] if trial.estimator == "BayesianWLRA" else ["student"] * 3 + ["huber"]
    settings = {} if trial.is_imputer else {"loss": str(rng.choice(losses))}
    what = f"with a wild value at {cell}" + "".join(f" under {v}" for v in settings.values())

    values, seen = train.values.copy(), train.seen.copy()
    ranges = np.ptp(np.vstack([values, problem.new.values]), axis=0)
    # Without weights, a model of factors takes all columns to be in one unit.
    unit = ranges[cell[1]] if trial.is_imputer or train.weights is not None else ranges.max()
    values[cell] += log_uniform(rng, 20, 1000) * unit
    seen[cell] = False
    spoilt = trial.fit(problem.with_train(values=values), "array", **settings)
    ideal = trial.fit(problem.with_train(seen=seen), "array", **settings).answer

    yield trial.same_error(what, spoilt.answer, ideal, A_LITTLE)
    moves = (np.abs(spoilt.answer - ideal) / problem.spread)[trial.gaps.cells]
    yield at_most(f"{what}, a gap's move in standard deviations", moves.max(), _MOVED)
    if not trial.is_imputer:
        sizes = np.abs(spoilt.call("residuals", spoilt.problem.train))
        larger = np.mean(sizes[train.seen] > sizes[cell])
        text = f"{what}, its residual is {sizes[cell]:.3g}, and {larger:.0%} are larger"
        yield Reading(bool(sizes[cell] > _FOUND and larger <= 0.05), text)


def _outvoted_cell(trial: Trial, rng: np.random.Generator) -> tuple[int, int] | None:
    """An entry whose row and column have enough others. Half the time it is the heaviest."""
    train = trial.problem.train
    enough = 2 if trial.is_imputer else 2 * (trial.problem.rank + 1)  # twice a row's unknowns
    in_long_row = train.seen.sum(axis=1, keepdims=True) >= enough
    cells = train.seen & in_long_row & (train.seen.sum(axis=0) >= max(enough, 10))
    if not cells.any():
        return None
    candidates = rng.permutation(np.flatnonzero(cells))
    heaviest = train.W.flat[candidates].argmax()
    return divmod(int(candidates[heaviest if rng.random() < 0.5 else 0]), cells.shape[1])
