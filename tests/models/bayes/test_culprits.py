"""New rows in which one wrong entry contradicts its close relatives."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer

from skwlra import BayesianWLRA, WLRAImputer

X = load_breast_cancer().data[np.random.default_rng(0).permutation(569), :15]
TRAIN, NEW, PERIMETER = X[100:], X[:100], 2


@cache
def fitted(kind):
    return kind(random_state=0).fit(TRAIN)


@pytest.mark.parametrize("kind", [BayesianWLRA, WLRAImputer])
@pytest.mark.parametrize("factor", [0, 2.54])
def test_a_column_in_the_wrong_unit_leaves_the_other_fills_sound(kind, factor):
    holes = (np.random.default_rng(0).random(NEW.shape) < 0.2) & (np.arange(15) != PERIMETER)
    served, model = np.where(holes, np.nan, NEW), fitted(kind)
    served[:, PERIMETER] *= factor
    fills = model.reconstruct(served) if kind is BayesianWLRA else model.transform(served)
    guesses = fills, TRAIN.mean(axis=0)
    ours, plain = (np.linalg.norm(((each - NEW) / X.std(axis=0))[holes]) for each in guesses)
    assert ours < plain


def test_no_training_row_has_a_culprit():
    model = fitted(BayesianWLRA)
    assert_allclose(model.transform(TRAIN), model.embedding_, atol=1e-6)
