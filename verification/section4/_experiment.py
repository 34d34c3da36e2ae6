"""The six runs of Section 4, and the default solver on the same three problems."""

import time
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds
from sklearn.exceptions import ConvergenceWarning

from skwlra import RiemannianWLRA
from skwlra._backend.kernels.entrywise import CellDistribution
from skwlra._backend.kernels.rate import Rate
from skwlra._data.entries import Entries
from skwlra._models.riemannian.paper import EntrywiseSGD, adaptive_rate, svd_start
from skwlra._models.riemannian.paper.deterministic import deterministic_rate
from skwlra._models.riemannian.paper.start import Point
from skwlra._utils.typing import Array

RANK = 32
N_STEPS = 1000
KAPPAS = {1e-4: 1e-7, 1e-6: 5e-9, 1e-8: 5e-11}  # for each λ
ALPHA, EPSILON, K = 1e5, 1 / 64, 1e4
MAX_PASSES = 100

# Measuring F̂ costs more than all the steps together, and the figures' axis is logarithmic.
STEPS = np.union1d(0, np.geomspace(1, N_STEPS, 19).round().astype(int))
# The factors' rows for this many cells stay in the processor's cache.
_CHUNK_CELLS = 2048


@dataclass(frozen=True)
class Curve:
    """One run of an entrywise algorithm."""

    loss: Array  # F̂ at STEPS
    objective: Array  # F at STEPS
    rates: Array  # every η_t that was used
    x_distance: float  # from the start

    @property
    def fall(self) -> float:
        return float(self.loss[0] - self.loss[-1])


@dataclass(frozen=True)
class Solution:
    """A fit by RiemannianWLRA."""

    loss: float
    objective: float
    objectives: Array  # F after each pass
    converged: bool
    seconds: float


@dataclass(frozen=True)
class Pair:
    """The paper's two algorithms at one λ."""

    lambda_: float
    kappa: float
    adaptive: Curve
    deterministic: Curve


@dataclass(frozen=True)
class Comparison(Pair):
    """The three methods at one λ."""

    default: Solution


def compare(entries: Entries, fill: str, seed: int) -> list[Comparison]:
    """The pairs of `run_pairs`, each with the default solver's fit of the same problem."""
    pairs, matrix = run_pairs(entries, fill, seed), _as_matrix(entries)
    return [Comparison(**vars(pair), default=_solve(matrix, pair.lambda_, seed)) for pair in pairs]


def run_pairs(entries: Entries, fill: str, seed: int) -> list[Pair]:
    """One pair for each λ, largest first. All six curves share their start and samples."""
    if min(entries.shape) <= RANK:
        raise ValueError(
            f"Section 4 fits rank {RANK}, so the data needs more than {RANK} rows and columns. "
            f"It has {entries.shape[0]} and {entries.shape[1]}."
        )
    matrix = _as_matrix(entries)
    rng = np.random.default_rng(seed)
    start = svd_start(entries, RANK, rng) if fill == "means" else _zero_filled_start(matrix, rng)
    draws = rng.integers(entries.size, size=N_STEPS)

    def trace(lambda_: float, rate: Rate) -> Curve:
        return _trace(EntrywiseSGD(entries, lambda_, start, rate, rng), draws)

    return [
        Pair(
            lambda_,
            kappa,
            trace(lambda_, adaptive_rate(kappa, ALPHA, EPSILON)),
            trace(lambda_, deterministic_rate(entries, start, lambda_, K)),
        )
        for lambda_, kappa in KAPPAS.items()
    ]


def _as_matrix(entries: Entries) -> csr_array:
    return csr_array((entries.values, (entries.row_indices(), entries.indices)), entries.shape)


def _zero_filled_start(matrix: csr_array, rng: np.random.Generator) -> Point:
    U, x, Vt = svds(matrix, RANK, v0=rng.standard_normal(min(matrix.shape)))
    return U[:, ::-1], x[::-1], Vt[::-1].T


def _trace(sgd: EntrywiseSGD, draws: Array) -> Curve:
    rates, losses, xs = [], [], []
    for step in STEPS:
        while sgd.step_count < step:
            rates.append(sgd.learning_rate)
            sgd.visit(draws[sgd.step_count : sgd.step_count + 1])
        point = sgd.point()
        losses.append(_loss(sgd.cells, point))
        xs.append(point[1])
    loss = np.array(losses)
    objective = loss + sgd.lambda_ * np.square(xs).sum(axis=1)
    if not np.isfinite(objective).all():
        raise FloatingPointError("The objective overflowed. Scale the data down.")
    return Curve(loss, objective, np.array(rates), float(np.linalg.norm(xs[-1] - xs[0])))


def _loss(cells: CellDistribution, point: Point) -> float:
    """F̂ alone, at a fifth of the cost of the history's, which comes with the gradient."""
    U, x, V = point
    right, total = V * x, 0.0
    for first in range(0, len(cells.values), _CHUNK_CELLS):
        rows, columns, values, weights = (part[first : first + _CHUNK_CELLS] for part in cells)
        fitted = np.einsum("ij,ij->i", U.take(rows, axis=0), right.take(columns, axis=0))
        total += weights @ (values - fitted) ** 2
    return total


def _solve(matrix: csr_array, lambda_: float, seed: int) -> Solution:
    """Without offsets, and with lam = λ times the entries, the estimator minimises the same F."""
    model = RiemannianWLRA(
        RANK, lam=lambda_ * matrix.nnz, center=None, max_iter=MAX_PASSES, random_state=seed
    )
    began = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the report says so instead
        model.fit(matrix)
    seconds = time.process_time() - began
    cells = matrix.tocoo()
    loss = float(np.mean((cells.data - model.predict_entries(*cells.coords)) ** 2))
    return Solution(loss, model.objective_, model.history_["objective"], model.converged_, seconds)
