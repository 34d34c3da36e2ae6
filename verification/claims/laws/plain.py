"""The gaps are filled no worse than by the plain answer."""

from collections.abc import Iterator

import numpy as np

from verification.claims.laws._errors import NOTHING, Reading, is_clearly_positive
from verification.claims.laws._fits import ImputerFit
from verification.claims.laws._trial import Trial


def check(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    yield trial.no_worse_than_plain("in the gaps", trial.base.answer, trial.gaps, NOTHING)
    train, rows = trial.problem.train, trial.problem.judged
    if isinstance(trial.base, ImputerFit) and train.labels is not None:
        assert rows.labels is not None
        assert rows.labelled is not None
        mode = np.bincount(train.labels[train.labelled]).argmax()
        ours = trial.base.wrong_labels(rows)[~rows.labelled]
        plain = rows.labels[~rows.labelled] != mode
        text = f"{ours.sum()} levels are wrong, and {plain.sum()} by the most common one"
        yield Reading(not is_clearly_positive(ours - (1 + NOTHING) * plain), text)
