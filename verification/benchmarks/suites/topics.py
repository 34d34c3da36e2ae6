"""`WeightedNMF(loss="poisson")` beside the multiplicative updates of scikit-learn's `NMF`."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from skwlra import WeightedNMF
from skwlra._utils.typing import Array
from verification.benchmarks._data import load
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import Race, timed

NEEDS = ()
# Documents, words, topics, and the median length of a document.
_TEXTS = ((3000, 5000, 10, 150), (10_000, 10_000, 20, 100))


def generated_text(m: int, n: int, rank: int, length: float, seed: int) -> csr_array:
    """Documents of a few topics each. Each topic reweights one vocabulary that obeys Zipf's law."""
    rng = np.random.default_rng(seed)
    topics = rng.gamma(0.3, size=(rank, n)) / np.arange(1, n + 1)
    topics /= topics.sum(axis=1, keepdims=True)
    lengths = rng.lognormal(np.log(length), 0.5, (m, 1))
    counts = rng.poisson(lengths * rng.dirichlet(np.full(rank, 0.2), m)).T
    rows = np.concatenate([np.repeat(np.arange(m), own) for own in counts])
    words = [rng.choice(n, own.sum(), p=topic) for own, topic in zip(counts, topics, strict=True)]
    cells = rows.astype(np.int32), np.concatenate(words).astype(np.int32)
    return csr_array((np.ones(len(rows)), cells), (m, n))


def divergence(X: csr_array, G: Array, F: Array) -> float:
    """The generalised Kullback-Leibler divergence of X from G·F."""
    cells = X.tocoo()
    rates = sum(g[cells.row] * f[cells.col] for g, f in zip(G.T, F, strict=True))
    return float(cells.data @ (np.log(cells.data / rates) - 1) + G.sum(axis=0) @ F.sum(axis=1))


def race(name: str, X: csr_array, rank: int, options: Options, report: Report) -> None:
    """The least `max_iter` at which one start reaches the peer's final divergence."""
    peer = NMF(rank, beta_loss="kullback-leibler", solver="mu", random_state=options.seed)
    seconds, scores = timed(partial(peer.fit_transform, X))
    target = divergence(X, scores, peer.components_)
    settings: dict[str, Any] = {"n_jobs": options.threads, "random_state": options.seed}
    model = partial(WeightedNMF, rank, loss="poisson", n_init=1, **settings)
    ours = Race(
        lambda passes: model(max_iter=passes).fit(X),
        lambda fitted: divergence(X, fitted.embedding_, fitted.components_),
    )
    reached = ours.to(target, history_unit=2 / np.prod(X.shape))
    report.row(name, X.nnz, rank, peer.n_iter_, seconds, *reached, reached.ratio(seconds))


def run(options: Options, report: Report) -> None:
    report.table(
        ("Data", "Stored", "k", "NMF's passes", "NMF (s)", "Our passes", "Ours (s)", "Ratio")
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for m, n, rank, length in [(60, 80, 3, 40)] if options.quick else _TEXTS:
            X = generated_text(m, n, rank, length, options.seed)
            race(f"Generated text, {m}×{n}", X, rank, options, report)
        if arrays := load("pbmc_counts", ("X",), options, report):
            X = csr_array(arrays[0][: 60 if options.quick else None], dtype=np.float64)
            race("pbmc_counts", X, 10, options, report)
