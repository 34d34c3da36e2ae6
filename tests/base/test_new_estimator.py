"""A further estimator needs only a fit and a row model. This one is an SVD with zeros in gaps."""

import pickle
from functools import partial

import numpy as np
from numpy.testing import assert_allclose
from sklearn.decomposition import TruncatedSVD

from skwlra import WLRAImputer
from skwlra._base.estimator import LowRankModel
from skwlra._base.ranking import RankingMixin
from skwlra._base.reading import training_data
from skwlra._base.residuals import ResidualsMixin
from skwlra._base.state import training_state
from skwlra._data.output import as_dense
from skwlra._optim.losses import Squared
from skwlra._optim.monitor import Monitor
from skwlra._prediction.loadings import Factors
from skwlra._prediction.ridge_rows import RidgeModel
from tests.helpers import planted


def ridge_model(components):
    (rank, n_columns), ones = components.shape, np.ones(components.shape[1])
    return RidgeModel(
        components=components,
        mean=np.zeros(n_columns),
        scale=ones,
        unit=1.0,
        ridge=np.zeros(rank),
        row_ridge=None,
        weight_factors=ones,
        loss=Squared(),
    )


class FilledSVD(ResidualsMixin, RankingMixin, LowRankModel):
    def __init__(self, n_components=2, *, absent=None, n_jobs=None):
        self.n_components, self.absent, self.n_jobs = n_components, absent, n_jobs

    def fit(self, X, y=None, *, weights=None):
        rank, monitor = self.n_components, Monitor(max_iter=1, tol=0.0)
        with training_data(self, X, y, weights, rank) as source:
            filled = as_dense(source.entries, source.entries.values, 0.0)
            _, values, axes = np.linalg.svd(filled, full_matrices=False)
            noise = np.sum(values[rank:] ** 2) / source.size
            monitor.log(noise, objective=noise)
            monitor.stop_if_below(gain=0.0, size=noise)
            model = ridge_model(axes[:rank])
            scores = model.transform(source, source.weight_unit)
            factors = Factors(model.loadings, scores, np.linalg.norm(scores, axis=0))
            self._set_fitted(X, factors, monitor, {"noise": noise} | training_state(source))
        return self

    @property
    def _row_model(self):
        return ridge_model(self.components_)

    def _errors_of(self, *, scoring):
        return partial(self._row_model.errors_of, self._state["noise"])


def test_it_transforms_as_its_namesake_does():
    X = planted(missing=0)[0]
    model, peer = pickle.loads(pickle.dumps(FilledSVD().fit(X))), TruncatedSVD(2).fit(X)
    assert_allclose(np.abs(model.transform(X)), np.abs(peer.transform(X)), atol=1e-8)
    assert_allclose(model.reconstruct(X), peer.inverse_transform(peer.transform(X)), atol=1e-8)
    assert model.converged_


def test_it_ranks_scores_and_imputes():
    X = planted()[0]
    model, holes = FilledSVD().fit(X), np.isnan(X)
    row = holes.sum(axis=1).argmax()
    best = np.where(holes, model.reconstruct(X), -np.inf)[row].argmax()
    assert model.recommend(row, n=1)[0] == best
    assert 0.3 < np.nanstd(model.residuals(X)) < 3
    assert_allclose(WLRAImputer(FilledSVD()).fit_transform(X)[holes], model.reconstruct(X)[holes])
