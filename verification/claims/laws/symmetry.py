"""Other units, another order or another input form change only what they must."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from verification._literal import Array
from verification.claims.laws._errors import A_FEW_PERCENT, Reading
from verification.claims.laws._fits import FORMS
from verification.claims.laws._trial import Trial


def check(
    trial: Trial, rng: np.random.Generator, changes_of: Callable[..., Any] | None = None
) -> Iterator[Reading]:
    if rng.random() < 1 / 3:
        # Another order hides other cells in a search, as another seed does.
        answer = _reordered(trial, rng)
        yield trial.same_error("in another order", answer, trial.base.answer, A_FEW_PERCENT)
        return
    changes = (changes_of or _changes)(trial, rng)
    together = _reading(trial, changes)
    if not together.holds:  # one fit does for all the changes, until the cause must be named
        yield from (_reading(trial, {name: value}) for name, value in changes.items())
    yield together


def _changes(trial: Trial, rng: np.random.Generator) -> dict[str, Any]:
    problem = trial.problem
    changes = {"form": str(rng.choice(FORMS)), "weight": 10 ** rng.uniform(-6, 6)}
    # The imputer keeps whole numbers whole, and a column that was never negative so.
    if trial.is_clicks or (trial.is_imputer and problem.kind["margin"] == "ratings"):
        return changes
    changes["scale"] = 10 ** rng.uniform(-6, 6)
    shift = 10 ** rng.uniform(1, 4) * np.median(problem.spread)
    if trial.is_imputer:
        changes["shift"] = -shift * (problem.train.X < 0).any(axis=0)
    elif trial.has_offsets:
        changes["shift"] = shift * rng.choice([-1, 1])
    return changes


def _reading(trial: Trial, changes: dict[str, Any]) -> Reading:
    scale, shift = changes.get("scale", 1.0), changes.get("shift", 0.0)
    if "swap" in changes:  # of yes and no
        scale = shift = -1.0
    problem = trial.problem.mapped(scale, scale * shift)
    if "weight" in changes:  # a problem without weights gets equal ones
        parts = problem.train, problem.new
        train, new = (replace(rows, weights=changes["weight"] * rows.W) for rows in parts)
        problem = replace(problem, train=train, new=new)
    answer = trial.fit(problem, changes.get("form", "array")).answer / scale - shift
    names = (f"form {value!r}" if name == "form" else name for name, value in changes.items())
    return trial.same_answer(f"with another {', '.join(names)}", answer, trial.base.answer)


def _reordered(trial: Trial, rng: np.random.Generator) -> Array:
    rows, columns = map(rng.permutation, trial.problem.train.values.shape)
    problem = trial.problem.with_columns(columns)
    answer = trial.fit(replace(problem, train=problem.train.take(rows))).answer
    return (answer if problem.is_served else answer[np.argsort(rows)])[:, np.argsort(columns)]
