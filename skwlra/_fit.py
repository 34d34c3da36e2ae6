"""One whole fit: standardise, choose lam, start, solve, and form the factors."""

from dataclasses import dataclass, replace
from pathlib import Path as FilePath

import numpy as np

from skwlra._checkpoint import Checkpoint
from skwlra._descent import Run, best_descent
from skwlra._display import Display
from skwlra._factors import Factors, factors
from skwlra._holdout import hidden_positions
from skwlra._lam_path import Path, Trial, fallback_lam, natural_scale
from skwlra._objective import Evaluation, Objective
from skwlra._problem import Problem
from skwlra._settings import Settings
from skwlra._solvers.gauss_newton import check_size
from skwlra._solvers.start import Start, spectral_start
from skwlra._source import Source
from skwlra._stiefel import qf
from skwlra._transposed import other_side
from skwlra._typing import Array


@dataclass(frozen=True)
class Earlier:
    """The fitted attributes that a warm start goes on from."""

    components: Array
    singular_values: Array
    mean: Array


@dataclass(frozen=True)
class Fit:
    objective: Objective
    end: Evaluation
    factors: Factors
    run: Run
    lam: float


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


def _or_zero(objective: Objective, end: Evaluation, offsets: Array) -> Evaluation:
    """P = 0 where that is no worse. Just above lam = σ₁, a nuclear descent only creeps there."""
    n_rows, n_columns = objective.blocks.shape
    density = objective.standardization.n_observed / (n_rows * n_columns)
    if objective.on_stiefel or density * np.trace(end.gram) > objective.lam:
        return end
    zero = objective.evaluate(np.column_stack([0 * end.point[:, :-1], offsets]), end)
    return min(zero, end, key=lambda candidate: candidate.value)


def _choose_lam(
    objective: Objective,
    start: Start,
    rng: np.random.Generator,
    display: Display,
    checkpoint: Checkpoint,
) -> tuple[float, Start]:
    """The lam with the least error on hidden entries, and a fit near it to go on from."""
    scale = natural_scale(objective, start, rng)
    splits = hidden_positions(objective.blocks, objective.standardization.counts, rng)
    if not splits:
        return fallback_lam(objective, scale), start
    path = Path([Trial.of(objective, positions, start) for positions in splits])
    checkpoint.restore_path(path)
    path.walk(scale, display.search(), after_step=checkpoint.save_path)
    return path.best()


def _begin(
    problem: Problem,
    settings: Settings,
    earlier: Earlier | None,
    rng: np.random.Generator,
    display: Display,
    checkpoint: Checkpoint,
) -> tuple[float, Start, bool]:
    """The user's lam, where the final descent starts, and whether that is already a fit."""
    if saved := checkpoint.descent():
        return *saved, True
    lam, warm = settings.lam, False
    if earlier is None or lam is None:
        start = problem.spectral_start(settings.rank, rng)
    if lam is None:
        chosen, near = _choose_lam(problem.solved, start, rng, display, checkpoint)
        lam = chosen * problem.lam_unit
        if settings.first_batch:
            # Much of what one batch asks for only makes up for components that it cannot pin down.
            source = problem.objective.blocks
            lam /= 1 + 2 * source.shape[1] * settings.rank / source.size
        if settings.polishes_rows:
            start, warm = near, True
    if earlier is not None:
        objective = problem.with_lam(lam).objective
        start, warm = _warm_start(objective, earlier, settings.rank, problem.offsets, rng), True
        start = other_side(objective, start.point(objective)) if problem.turned else start
    return lam, start, warm


def fit(
    source: Source,
    settings: Settings,
    earlier: Earlier | None,
    rng: np.random.Generator,
    display: Display,
    checkpoint_file: FilePath | None = None,
) -> Fit:
    problem = Problem.of(source, settings)
    if settings.polish == "gauss-newton":
        check_size(problem.solved, settings.rank)
    if earlier is not None:
        settings = replace(settings, n_init=1)
    checkpoint = Checkpoint(checkpoint_file, problem, settings, rng)
    rng = checkpoint.generator
    lam, start, warm = _begin(problem, settings, earlier, rng, display, checkpoint)
    checkpoint.lam, problem = lam, problem.with_lam(lam)
    objective, solved = problem.objective, problem.solved

    run = best_descent(solved, start, warm, settings, rng, display, checkpoint)
    end = run.end
    if problem.turned:
        end = objective.evaluate(other_side(solved, end.point).point(objective, exact=True))
    end = _or_zero(objective, end, problem.offsets)
    return Fit(objective, end, factors(objective, end), run, lam)
