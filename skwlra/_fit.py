"""One whole fit: standardise, choose lam, start, solve, and keep the best."""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._display import Display
from skwlra._factors import Factors, factors
from skwlra._lam_path import choose_lam
from skwlra._objective import Evaluation, Objective
from skwlra._offsets import fit_offsets
from skwlra._paper import check_kappa
from skwlra._settings import Settings
from skwlra._solvers.adaptive import adaptive, first_batch_count, step_rule
from skwlra._solvers.entrywise import entrywise
from skwlra._solvers.gauss_newton import check_size
from skwlra._solvers.polish import polish
from skwlra._solvers.progress import Listener, Progress
from skwlra._solvers.restart import annealed_start
from skwlra._solvers.start import Start, random_start, spectral_start
from skwlra._source import Source
from skwlra._standardization import Standardization, standardize
from skwlra._stiefel import qf
from skwlra._transposed import can_transpose, other_side, transposed
from skwlra._typing import Array

# Beyond this the fit is zero to all purposes, and squared scores would underflow.
_LARGEST_LAM = 1e15


@dataclass(frozen=True)
class Earlier:
    """The fitted attributes that a warm start goes on from."""

    components: Array
    singular_values: Array
    mean: Array


@dataclass(frozen=True)
class Run:
    """One descent from one start."""

    end: Evaluation
    progress: Progress
    kappa: float
    alpha: float


@dataclass(frozen=True)
class Fit:
    standardization: Standardization
    factors: Factors
    run: Run
    lam: float
    gradient_norm: float


def make_objective(blocks: Source, settings: Settings) -> tuple[Objective, Array]:
    """The objective with lam still zero, and the column offsets of a fit without components."""
    standardization = standardize(blocks, settings.center, settings.scale)
    shrinkage, offsets = None, np.zeros(blocks.shape[1])
    if settings.center == "both":
        shrinkage, offsets = fit_offsets(blocks, standardization)
    nuclear, fits_offsets = settings.penalty == "nuclear", settings.center is not None
    return Objective(blocks, standardization, 0.0, nuclear, fits_offsets, shrinkage), offsets


def _warm_start(
    objective: Objective, earlier: Earlier, rank: int, offsets: Array, rng: np.random.Generator
) -> Start:
    standardization = objective.standardization
    basis = earlier.components[:rank].T.astype(np.float64)
    values = earlier.singular_values[:rank].astype(np.float64) / standardization.unit
    if len(values) < rank:
        fresh = spectral_start(objective, rank, offsets, rng)
        basis = np.column_stack([basis, fresh.basis[:, len(values) :]])
        values = np.append(values, fresh.singular_values[len(values) :])
    if objective.fits_offsets:
        offsets = (earlier.mean - standardization.center) / standardization.scale
        offsets = offsets / standardization.unit
    return Start(qf(basis), values, offsets)


def _descend(
    objective: Objective,
    start: Start,
    settings: Settings,
    rng: np.random.Generator,
    listener: Listener | None,
    *,
    warm: bool,
) -> Run:
    progress = Progress(settings.max_iter, settings.tol, listener)
    current = start.evaluate(objective)
    rule = step_rule(settings.kappa, settings.alpha, settings.epsilon, objective, current)
    kappa, alpha = rule.kappa, rule.alpha
    n_batches = first_batch_count(objective, settings.rank, settings.batch_size)
    if warm and settings.batch_size is None:  # the noise of small batches would undo a good start
        n_batches = 1
    polished = settings.polish is not None
    current = adaptive(objective, current, rule, n_batches, progress, rng, hand_over=polished)
    if settings.polish is not None:
        current = polish(settings.polish, objective, current, progress)
    return Run(current, progress, kappa, alpha)


def _descend_entrywise(
    objective: Objective,
    start: Start,
    settings: Settings,
    rng: np.random.Generator,
    listener: Listener | None,
    *,
    warm: bool,
) -> Run:
    progress = Progress(settings.max_iter, settings.tol, listener)
    lambda_ = objective.lam / objective.standardization.n_observed
    kappa, alpha = check_kappa(settings.kappa, settings.rank, lambda_), settings.alpha or 1.0
    polished = settings.polish is not None
    most_passes = settings.max_iter // 2 if polished else settings.max_iter
    rule = (kappa, alpha, settings.epsilon)
    offsets, basis = start.offsets, start.basis if warm else None
    current = entrywise(objective, settings.rank, offsets, basis, rule, most_passes, progress, rng)
    if settings.polish is not None and progress.passes_left:
        progress.converged = False  # that was judged with the offsets frozen
        current = objective.evaluate(current.point, current)
        current = polish(settings.polish, objective, current, progress)
    return Run(current, progress, kappa, alpha)


def _best_descent(
    objective: Objective,
    start: Start,
    warm: bool,
    settings: Settings,
    rng: np.random.Generator,
    display: Display,
) -> Run:
    """Descend from `start`, then from random starts until there have been `n_init`."""
    descend = _descend_entrywise if settings.solver == "entrywise" else _descend
    best = descend(objective, start, settings, rng, display.descent(0), warm=warm)
    for attempt in range(1, settings.n_init):
        listener = display.descent(attempt)
        if settings.polish is None:
            other = random_start(objective, start, rng)
        else:
            other = annealed_start(objective, start, attempt - 1, rng)
        # The entrywise solver would otherwise start from the SVD again.
        warm = settings.solver == "entrywise" or settings.polish is not None
        run = descend(objective, other, settings, rng, listener, warm=warm)
        best = min(best, run, key=lambda candidate: candidate.end.value)
    return best


def _or_zero(objective: Objective, end: Evaluation, offsets: Array) -> Evaluation:
    """P = 0 where that is no worse. Just above lam = σ₁, a nuclear descent only creeps there."""
    n_rows, n_columns = objective.blocks.shape
    density = objective.standardization.n_observed / (n_rows * n_columns)
    if objective.on_stiefel or density * np.trace(end.gram) > objective.lam:
        return end
    zero = objective.evaluate(np.column_stack([0 * end.point[:, :-1], offsets]), end)
    return min(zero, end, key=lambda candidate: candidate.value)


def fit(
    blocks: Source,
    settings: Settings,
    earlier: Earlier | None,
    rng: np.random.Generator,
    display: Display,
) -> Fit:
    objective, row_side_offsets = make_objective(blocks, settings)
    # Pure SGD, and batches of a given size, are promises about rows.
    free = settings.solver == "adaptive" and settings.polish is not None
    second_order = settings.polish == "gauss-newton" or settings.lam == 0
    turned = free and settings.batch_size is None
    turned = turned and can_transpose(objective, settings.rank, second_order=second_order)
    solved = transposed(objective) if turned else objective
    if settings.polish == "gauss-newton":
        check_size(solved, settings.rank)
    offsets = np.zeros(blocks.shape[0]) if turned else row_side_offsets

    lam_unit = objective.standardization.unit if objective.nuclear else 1.0
    lam, warm = settings.lam, False
    if earlier is None or lam is None:
        start = spectral_start(solved, settings.rank, offsets, rng)
    if lam is None:
        chosen, near = choose_lam(solved, start, rng, display.search())
        lam = chosen * lam_unit
        if free:
            start, warm = near, True
    objective = replace(objective, lam=min(lam / lam_unit, _LARGEST_LAM))
    solved = replace(solved, lam=objective.lam)
    if earlier is not None:
        start, warm = _warm_start(objective, earlier, settings.rank, row_side_offsets, rng), True
        start = other_side(objective, start.point(objective)) if turned else start
        settings = replace(settings, n_init=1)

    run = _best_descent(solved, start, warm, settings, rng, display)
    end = run.end
    if turned:
        end = objective.evaluate(other_side(solved, end.point).point(objective, exact=True))
    end = _or_zero(objective, end, row_side_offsets)
    gradient_norm = objective.reported_gradient_norm(end.gradient)
    return Fit(objective.standardization, factors(objective, end), run, lam, gradient_norm)
