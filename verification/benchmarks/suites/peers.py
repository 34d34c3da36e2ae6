"""Races against the fastest peers to the same held-out quality: LIBMF and irspack.

Neither minimises our objective. Each is tuned on the held-out entries, and its best is the target.
"""

from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from io import StringIO
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from threadpoolctl import threadpool_limits

from skwlra import BayesianWLRA, ImplicitWLRA
from skwlra._utils.typing import Array
from verification.benchmarks._data import Problem, star_sets
from verification.benchmarks._libmf import Libmf, build
from verification.benchmarks._objective import Factors
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import fit_ours, timed
from verification.benchmarks.suites.clicks import ndcg

NEEDS = ()
_HELD_SHARE, _HIDDEN_CLICKS, _STARS, _LIST = 0.1, 0.2, (1, 5), 10
_RANK, _HIGH_RANK = 32, 64
_RIDGES, _EPOCHS = (0.05, 0.1, 0.15), (5, 10, 20)
_IRSPACK_RANKS, _ALPHAS, _REGS, _IRSPACK_EPOCHS = (32, 64), (0.1, 0.5), (0.005, 0.02), 4
_OUR_RANKS, _PASSES = (8, 16, 32, 64), (1, 2, 3, 4, 6, 8, 12)


class Entrant(NamedTuple):
    loss: float  # the held-out error, or minus the NDCG
    seconds: float


def best_of(fits: Iterable[Callable[[], Any]], loss: Callable[[Any], float]) -> Entrant:
    least, fit = min(((loss(fit()), fit) for fit in fits), key=lambda pair: pair[0])
    return Entrant(least, timed(fit)[0])


def seconds_to(
    target: float,
    fit: Callable[[int, int], Any],
    ranks: Iterable[int],
    loss: Callable[[Any], float],
) -> float | None:
    """The least time in which a `fit(rank, passes)` gets to the target, if any does."""
    times = []
    for rank in ranks:
        enough = next((passes for passes in _PASSES if loss(fit(rank, passes)) <= target), None)
        times += [timed(partial(fit, rank, enough))[0]] if enough else []
    return min(times, default=None)


def hold_out(
    problem: Problem, seed: int, share: float = _HELD_SHARE
) -> tuple[Problem, tuple[Array, Array], Array]:
    """The training ratings, and the cells and the stars of the rest."""
    rows, columns, stars, _ = problem.cells
    held = np.random.default_rng(seed).random(len(stars)) < share
    X = csr_array((stars[~held], (rows[~held], columns[~held])), shape=problem.X.shape)
    return replace(problem, X=X), (rows[held], columns[held]), stars[held]


def predict(factors: Factors, cells: tuple[Array, Array], mean: float) -> Array:
    """For LIBMF's factors of ratings less their `mean`, which are NaN for an empty line."""
    products = np.einsum("ij,ij->i", factors.left[cells[0]], factors.right[cells[1]])
    return mean + np.nan_to_num(products)


def run(options: Options, report: Report) -> None:
    options = options if options.threads_given else replace(options, threads=2)
    problems = list(star_sets(("100K", "1M"), options, report))
    with threadpool_limits(options.threads):
        if options.libmf is None:
            report.skip("LIBMF: pass --libmf FOLDER, a clone of github.com/cjlin1/libmf")
        else:
            library, heads = build(options.libmf), ("Its error:.4f", "LIBMF (s)", "Ours (s)")
            report.table(("Data", "k", *heads, "Ratio", *_untuned('lam="auto"', "Bayesian")))
            for problem in problems:
                _race_ratings(library, problem, options, report)
        if find_spec("irspack") is None:
            report.skip("irspack: pip install irspack")
        else:
            heads = ("Its NDCG:.3f", "irspack (s)", "Ours (s)")
            report.table(("Data", *heads, "Ratio", *_untuned("Untuned")))
            for problem in problems:
                _race_clicks(problem, options, report)


def _untuned(*names: str) -> list[str]:
    return [head for name in names for head in (f"{name}:.4f", f"{name}, in peer's fits")]


def _race_ratings(library: Any, problem: Problem, options: Options, report: Report) -> None:
    training, cells, stars = hold_out(problem, options.seed)
    libmf, mean = Libmf(library, training.less_mean(), options.threads), training.X.data.mean()

    def error(model: Any) -> float:
        is_peer = isinstance(model, Factors)
        guesses = predict(model, cells, mean) if is_peer else model.predict_entries(*cells)
        return float(np.sqrt(np.mean((guesses.clip(*_STARS) - stars) ** 2)))

    def ours(lam: Any, rank: int, passes: int = 300) -> Any:
        settings = {"lam": lam, "penalty": "nuclear", "center": "both", "max_iter": passes}
        return fit_ours(training, options, rank, **settings)

    bayesian = BayesianWLRA(center="both", n_jobs=options.threads, random_state=options.seed)
    bayesian.fit(training.X[:100])  # the warm-ups
    ours(10.0, _RANK, 3)
    bayesian_seconds = timed(partial(bayesian.fit, training.X))[0]
    for rank, ranks in ((_RANK, _OUR_RANKS[:3]), (_HIGH_RANK, [_HIGH_RANK])):
        grid = product(_RIDGES, _EPOCHS)
        peer = best_of((partial(libmf.fit, rank, *setting) for setting in grid), error)
        auto_seconds, auto = timed(partial(ours, "auto", rank))
        seconds = seconds_to(peer.loss, partial(ours, auto.lam_), ranks, error)
        untuned = [error(auto), auto_seconds / peer.seconds]
        untuned += [error(bayesian), bayesian_seconds / peer.seconds]
        report.row(problem.name, rank, *peer, seconds, seconds and peer.seconds / seconds, *untuned)


def _race_clicks(problem: Problem, options: Options, report: Report) -> None:
    from irspack import IALSRecommender

    training, cells, _ = hold_out(problem, options.seed, _HIDDEN_CLICKS)
    X, users = (training.X > 0).astype(np.float32), np.arange(problem.X.shape[0])
    hidden, matrix = csr_array((np.ones(len(cells[0])), cells), X.shape), csr_matrix(X)
    common: dict[str, Any] = {"n_jobs": options.threads, "random_state": options.seed}

    def loss(model: Any) -> float:
        if isinstance(model, ImplicitWLRA):
            return -ndcg(model.recommend(users, _LIST)[0], hidden)
        scores = model.get_score_remove_seen(users)
        return -ndcg(np.argsort(-scores, axis=1)[:, :_LIST], hidden)

    def irspack(rank: int, alpha: float, reg: float) -> Any:
        settings: dict[str, Any] = {"train_epochs": _IRSPACK_EPOCHS, "n_threads": options.threads}
        with redirect_stdout(StringIO()):  # its progress bar
            return IALSRecommender(matrix, rank, alpha0=alpha, reg=reg, **settings).learn()

    ImplicitWLRA(**common).fit(X[:100])  # the warm-up
    grid = product(_IRSPACK_RANKS, _ALPHAS, _REGS)
    peer = best_of((partial(irspack, *setting) for setting in grid), loss)
    auto_seconds, auto = timed(partial(ImplicitWLRA(**common).fit, X))

    def ours(rank: int, passes: int) -> Any:
        chosen = {"lam": auto.lam_, "confidence": auto.confidence_, "max_iter": passes}
        return ImplicitWLRA(rank, **chosen, **common).fit(X)

    seconds = seconds_to(peer.loss, ours, _OUR_RANKS[1:], loss)
    ratio, untuned = seconds and peer.seconds / seconds, (-loss(auto), auto_seconds / peer.seconds)
    report.row(problem.name, -peer.loss, peer.seconds, seconds, ratio, *untuned)
