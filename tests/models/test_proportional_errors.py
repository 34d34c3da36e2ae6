"""Values that span many decades, with error bars in proportion to them."""

import numpy as np
import pytest

from skwlra import BayesianWLRA, WeightedNMF
from skwlra._models.bayes.factor_model import fit_factor_model


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", [BayesianWLRA(), WeightedNMF(3, n_init=2)], ids=repr)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_large_rows_do_not_pass_for_noise(model, seed):
    rng = np.random.default_rng(seed)
    truth = rng.lognormal(0, 3, (200, 3)) @ rng.gamma(0.7, 1, (3, 15))
    sigma, gaps = 0.05 * truth + 0.02, rng.random(truth.shape) < 0.2
    X = np.where(gaps, np.nan, rng.normal(truth, sigma))
    model.set_params(random_state=0).fit(X, weights=sigma**-2)
    errors = (model.reconstruct(X, weights=sigma**-2) - truth) / sigma
    assert np.std(errors[~gaps]) < 1
    assert np.median(np.abs(errors[gaps])) < 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_model_of_the_gaps_that_fails_does_not_spoil_the_entries(monkeypatch):
    def at_odds(*arguments):
        model = fit_factor_model(*arguments)
        wrong = {"means": 3 * model.means, "loadings": model.loadings[::-1]}
        return model._replace(noises=100 * model.noises, **wrong)

    monkeypatch.setattr("skwlra._nmf.fit_factor_model", at_odds)
    rng = np.random.default_rng(0)
    X = rng.normal(rng.gamma(2, 1, (100, 3)) @ rng.gamma(1, 1, (3, 15)), 0.1)
    X[rng.random(X.shape) < 0.2] = np.nan
    assert WeightedNMF(3, n_init=1, random_state=0).fit(X).chi2_ < 4 * 0.1**2 * X.size
