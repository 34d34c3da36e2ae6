"""partial_fit warns of a wild value, and of nothing that is merely skewed or changing."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.helpers import to_sparse, wlra

SHAPE = (800, 12)
ROWS = np.arange(SHAPE[0])[:, None]
UNITS = np.logspace(-4, 5, SHAPE[1])


def normal(rng):
    return rng.normal(rng.normal(size=(SHAPE[0], 2)) @ rng.normal(size=(2, SHAPE[1])), 0.3)


ORDINARY = {
    "normal": normal,
    "lognormal": lambda rng: rng.lognormal(0, 1.5, SHAPE),
    "counts": lambda rng: rng.poisson(np.exp(normal(rng) / 2)).astype(float),
    "heavy noise": lambda rng: normal(rng) + rng.standard_t(3, SHAPE),
    "heavy rows": lambda rng: normal(rng) * rng.standard_t(3, (SHAPE[0], 1)),
    "pareto": lambda rng: rng.pareto(2.5, SHAPE),
    "drifting": lambda rng: normal(rng) + ROWS / 4,
    "growing": lambda rng: normal(rng) * 1.005**ROWS,
    "new cluster": lambda rng: normal(rng) + 500 * (ROWS > 430),
    "mixed units": lambda rng: normal(rng) * UNITS + UNITS[::-1],
    "mostly zero": lambda rng: (rng.random(SHAPE) < 0.03) * rng.lognormal(3, 1, SHAPE) * UNITS,
    "rare flags": lambda rng: np.c_[normal(rng) / 100, rng.random((SHAPE[0], 3)) < 0.005],
    "late columns": lambda rng: np.where((ROWS < 399) & (UNITS > 10), np.nan, normal(rng) * UNITS),
    "few entries": lambda rng: np.where(rng.random(SHAPE) < 0.8, np.nan, normal(rng) * UNITS),
}


def warnings_of(X, weights=None, *, size=100, model=None, **options):
    model = model or wlra(lam=1e-3, max_iter=10, **options)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for first in range(0, X.shape[0], size):
            rows = slice(first, first + size)
            model.partial_fit(X[rows], weights=None if weights is None else weights[rows])
    return [str(warning.message) for warning in said]


@pytest.fixture
def X():
    return normal(np.random.default_rng(0))


@pytest.mark.parametrize("kind", ORDINARY)
def test_an_ordinary_stream_is_quiet_until_it_has_a_wild_value(kind):
    X = ORDINARY[kind](np.random.default_rng(1))
    assert warnings_of(X) == []
    X[750, 3] = 1e5 * np.nanstd(X[:, 3]) + np.nanmean(X[:, 3])
    [message] = warnings_of(X)
    assert f"{X[750, 3]:.6g} at row 50, column 3" in message


@pytest.mark.parametrize("row", [20, 420], ids=["first batch", "later batch"])
@pytest.mark.parametrize("options", [{}, {"scale": "std"}, {"center": None}], ids=str)
@pytest.mark.parametrize("value", [-999, 1e8])
def test_a_wild_value_is_named(X, row, options, value):
    X[row, 3] = value
    [message] = warnings_of(to_sparse(X.astype(np.float32)).tocsr(), **options)
    assert f"{value:.6g} at row 20, column 3" in message


def test_wild_values_do_not_hide_one_another(X):
    X[[110, 120, 130, 140], [0, 0, 1, 2]] = 1e4, 1e6, 1e8, 1e4
    X[510, 0] = 1e6
    first, second = warnings_of(X)
    assert "and 1 more" in first
    assert "row 10, column 0" in second


def test_single_rows_are_watched_and_a_lasting_change_is_accepted(X):
    model = wlra().partial_fit(X[:2])
    assert warnings_of(X[2:60], size=1, model=model) == []
    assert 1 <= len(warnings_of(X[60:80] + 1e4, size=1, model=model)) <= 3


def test_weights_that_own_up_to_the_noise_are_quiet(X):
    rng = np.random.default_rng(1)
    for sigma in 0.1 * np.abs(X) + 1e-6, rng.lognormal(0, 2, SHAPE):
        assert warnings_of(rng.normal(X, sigma), sigma**-2) == []
    weights, X[420, 3] = np.ones(SHAPE), 1e6
    assert len(warnings_of(X, weights)) == 1
    weights[420, 3] = 1e-12
    assert warnings_of(X, weights) == []


def test_a_value_that_a_long_stream_outweighs_is_quiet():
    X = np.random.default_rng(0).uniform(-1, 1, (40_000, 3))
    X[-1, 0] = 50
    assert warnings_of(X, size=20_000) == []
    assert len(warnings_of(X[-200:])) == 1


def test_as_an_error_the_warning_refuses_the_batch(X):
    model, bad = wlra().partial_fit(X[:100]), X[100:200].copy()
    bad[5, 5], before = 1e6, pickle.dumps(model)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning, match="wild value"):
            model.partial_fit(bad)
    assert pickle.dumps(model) == before


def test_watching_does_not_change_what_is_learnt(X, monkeypatch):
    X[420, 3] = 1e6
    watched, unwatched = wlra(), wlra()
    assert warnings_of(X, model=watched)
    monkeypatch.setattr("skwlra._models.riemannian.stream_outliers._GAP", np.inf)
    assert not warnings_of(X, model=unwatched)
    assert_array_equal(watched.components_, unwatched.components_)


@pytest.mark.parametrize("kind", ["normal", "lognormal", "mixed units", "late columns"])
def test_a_stream_that_goes_on_from_a_fit_is_watched(kind):
    X = ORDINARY[kind](np.random.default_rng(1))
    assert warnings_of(X[300:], model=wlra(tol=1e-2).fit(X[:300])) == []
    X[300, 3] = 1e9
    assert len(warnings_of(X[300:301], model=wlra(tol=1e-2).fit(X[:300]))) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_stream_stored_without_its_spread_is_watched():
    folder = Path(__file__).parents[2] / "stored" / "format-1"
    with np.load(folder / "data.npz") as data:
        X, W = data["X"], data["W"]
    stored = (folder / "stream.pickle").read_bytes()
    assert pickle.loads(stored)._state["stream"]["spread"] is None
    assert warnings_of(X, W, model=pickle.loads(stored)) == []
    X[0, 0] = 1e6
    assert len(warnings_of(X[:1], W[:1], model=pickle.loads(stored))) == 1
