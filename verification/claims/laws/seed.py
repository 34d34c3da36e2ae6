"""Another `random_state` gives the same error and the same variances."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from verification.claims.laws._errors import A_FEW_PERCENT, Reading, at_most
from verification.claims.laws._trial import Trial


def check(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    other = trial.fit(trial.problem, random_state=int(rng.integers(1, 2**31)))
    yield trial.same_error("with another seed", other.answer, trial.base.answer, A_FEW_PERCENT)
    if trial.has_offsets and not trial.is_imputer:  # the models that explain variance
        first, second = trial.base.model.explained_variance_, other.model.explained_variance_
        change = np.max([abs(a - b) for a, b in zip_longest(first, second, fillvalue=0)])
        # A component that is all but removed has no variance to take a percentage of.
        total = max(first.sum(), second.sum(), np.sum(trial.problem.spread**2))
        what = "with another seed, a variance's change over the total"
        yield at_most(what, change / total, A_FEW_PERCENT)
