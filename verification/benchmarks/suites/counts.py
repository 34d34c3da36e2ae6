"""Counts and yes/no answers under their own likelihoods, beside PCA of transformed values."""

import tracemalloc
import warnings
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack
from sklearn.decomposition import PCA
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from skwlra import BayesianWLRA, RiemannianWLRA, RiemannianWLRACV
from skwlra._utils.typing import Array
from verification.benchmarks._data import load
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import timed

NEEDS = ()
_RANK, _HIDDEN, _LEAST_RATE, _NEIGHBOURS = 10, 0.1, 1e-4, 15
_STORED, _PASSES = 0.03, 3
_GLMPCA_PENALTY, _RACED_PASSES = 10.0, (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)


def _cells(options: Options, report: Report, common: dict[str, Any]) -> None:
    if (data := load("pbmc_counts", ("X", "label"), options, report)) is None:
        return
    test = np.random.default_rng(options.seed).binomial(data[0].astype(np.int64), _HIDDEN)
    X, labels = (data[0] - test).astype(np.float64), data[1]
    depths, pca = X.sum(axis=1, keepdims=True), PCA(_RANK, svd_solver="arpack", random_state=0)
    expected, pca_seconds = depths * X.sum(axis=0) / X.sum(), timed(partial(pca.fit, X))[0]

    def row(name: str, scores: Array, rates: Array, seconds: float) -> None:
        rates = np.maximum(rates * _HIDDEN / (1 - _HIDDEN), _LEAST_RATE)
        accuracy = cross_val_score(KNeighborsClassifier(_NEIGHBOURS), scores, labels).mean()
        deviance = mean_poisson_deviance(test.ravel(), rates.ravel())
        report.row(name, deviance, accuracy, seconds, seconds / pca_seconds)

    report.table(("Model", "Deviance:.5f", "Accuracy:.3f", "Seconds", "Time over PCA's"))
    sizes = depths / np.median(depths)
    seconds, scores = timed(partial(pca.fit_transform, np.log1p(X / sizes)))
    row("PCA of logarithms", scores, np.expm1(pca.inverse_transform(scores)) * sizes, seconds)
    seconds, scores = timed(partial(pca.fit_transform, (X - expected) / np.sqrt(expected)))
    rates = expected + pca.inverse_transform(scores) * np.sqrt(expected)
    row("PCA of Pearson residuals", scores, rates, seconds)
    model = RiemannianWLRA(_RANK, loss="poisson", center="both", **common)
    model.fit(csr_array(X[: len(X) // 10]))  # the warm-up
    for name in ('lam="auto"', "That lam, given"):
        seconds, scores = timed(partial(model.fit_transform, csr_array(X)))
        row(name, model.embedding_, model.inverse_transform(scores), seconds)
        model.set_params(lam=model.lam_)
    if find_spec("glmpca") is None:
        report.skip("glmpca: pip install glmpca")
    else:
        _race_glmpca(X, report, common)


def _race_glmpca(X: Array, report: Report, common: dict[str, Any]) -> None:
    """Its ridge on both factors is our nuclear penalty. Its factors are rebalanced first."""
    from glmpca.glmpca import glmpca

    peer_seconds, peer = timed(partial(glmpca, X.T, _RANK, penalty=_GLMPCA_PENALTY))
    nuclear_norm = np.linalg.norm(peer["factors"], axis=0).sum()  # its loadings are orthonormal
    target, counts = (peer["dev"][-1] + 2 * _GLMPCA_PENALTY * nuclear_norm) / X.size, csr_array(X)
    settings: Any = common | {"loss": "poisson", "center": "both", "penalty": "nuclear"}
    report.table(("glmpca's objective:.5f", "glmpca (s)", "Our passes", "Ours (s)", "Ratio"))
    for passes in _RACED_PASSES:
        model = RiemannianWLRA(_RANK, lam=_GLMPCA_PENALTY, max_iter=passes, **settings)
        seconds = timed(partial(model.fit, counts))[0]
        if model.objective_ <= target:
            return report.row(target, peer_seconds, passes, seconds, peer_seconds / seconds)
    return report.row(target, peer_seconds, None, None, None)


def _votes(options: Options, report: Report, common: dict[str, Any]) -> None:
    if (data := load("housevotes84", ("X",), options, report)) is None:
        return
    X = (data[0] + 1) / 2
    rows, columns = np.nonzero(~np.isnan(X))
    held = np.random.default_rng(options.seed).random(len(rows)) < _HIDDEN
    cells = rows[held], columns[held]
    votes, X[cells] = X[cells], np.nan
    report.table(("Model", "Log loss:.3f", "Seconds"))
    for kind in (RiemannianWLRA, RiemannianWLRACV, BayesianWLRA):
        seconds, model = timed(partial(kind(loss="logistic", **common).fit, X))
        report.row(kind.__name__, log_loss(votes, model.predict_entries(*cells)), seconds)


def generated_counts(n_rows: int, n_columns: int, seed: int) -> csr_array:
    """With log rates of rank 10, made a few rows at a time."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(0, _RANK**-0.5, (_RANK, n_columns))

    def some(count: int) -> csr_array:
        rates = np.exp(rng.normal(size=(count, _RANK)) @ loadings)
        return csr_array(rng.poisson(_STORED * rates / rates.mean()).astype(np.float64))

    return vstack([some(len(rows)) for rows in np.array_split(range(n_rows), n_rows // 200)], "csr")


def _growth(options: Options, report: Report, common: dict[str, Any]) -> None:
    report.table(("Rows", "Columns", "Seconds", "Peak over the input's memory"))
    for shape in (
        ((200, 100), (2000, 100)) if options.quick else ((10_000, 20_000), (100_000, 20_000))
    ):
        X = generated_counts(*shape, options.seed)
        size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
        model = RiemannianWLRA(_RANK, loss="poisson", lam=0.01, max_iter=_PASSES, **common)
        tracemalloc.start()
        with warnings.catch_warnings(action="ignore"):
            seconds = timed(partial(model.fit, X))[0]
        report.row(*shape, seconds, 1 + tracemalloc.get_traced_memory()[1] / size)
        tracemalloc.stop()


def run(options: Options, report: Report) -> None:
    common: dict[str, Any] = {"n_jobs": options.threads, "random_state": options.seed}
    if not options.quick:
        _cells(options, report, common)
        _votes(options, report, common)
    _growth(options, report, common)
