"""One whole fit: standardise, choose lam, start, solve, and form the factors."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path as FilePath

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.source import Source
from skwlra._models.riemannian.checkpoint import Checkpoint
from skwlra._models.riemannian.descent import Run, best_descent, descend
from skwlra._models.riemannian.factors import SolvedFactors, factors
from skwlra._models.riemannian.gap_fills import GapFills
from skwlra._models.riemannian.holdout_fits import HoldoutFits
from skwlra._models.riemannian.lam_path import LamScales, settled_path
from skwlra._models.riemannian.lam_warnings import (
    warn_if_fills_need_offsets,
    warn_if_lam_removes_a_column,
    warn_if_one_column_rules,
)
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.robust import noise_scale
from skwlra._models.riemannian.sample import RowSample
from skwlra._models.riemannian.settings import Settings
from skwlra._models.riemannian.starter import Earlier, Starter
from skwlra._models.riemannian.svd import can_decompose, solve_by_svd
from skwlra._models.riemannian.variance_share import least_rank_fit
from skwlra._optim.losses import LOSSES
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.penalties.base import LAM_STEP
from skwlra._optim.point import Point
from skwlra._optim.solvers.gauss_newton import check_size
from skwlra._optim.solvers.progress import shown_on
from skwlra._optim.start import Start
from skwlra._optim.transposed import other_side
from skwlra._robust.pilot import inliers
from skwlra._robust.restoring import restored, weight_ratio
from skwlra._robust.screening import screened_descent
from skwlra._selection.holdout import folds
from skwlra._utils.memory import check_factors_fit
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class Fit:
    problem: Problem
    end: Evaluation
    factors: SolvedFactors
    run: Run
    lam: float


def _or_zero(objective: Objective, end: Evaluation, offsets: Array) -> Evaluation:
    """P = 0 where that is no worse. Just above lam = σ₁, a nuclear descent only creeps there."""
    if not objective.penalty.may_remove_all(end.gram, objective.density):
        return end
    zero = objective.evaluate(Point.of(0 * end.point.V, offsets), end)
    return min(zero, end, key=lambda candidate: candidate.value)


def _choose_lam(
    problem: Problem, rank: int, starter: Starter, bar: ProgressBar, checkpoint: Checkpoint
) -> tuple[float, Start | None]:
    """In the solvers' unit, with any trial to go on from.

    The folds have a seed of their own, so that lam is the data's.
    """
    scales, drawn = LamScales.of(problem), folds(problem.solved.source, np.random.default_rng(0))
    shown, known = shown_on(bar, "choosing lam"), checkpoint.fold_errors()
    trials = HoldoutFits(problem, starter.start, drawn, shown, known, checkpoint.save_fold_errors)
    if not trials.enough():
        return problem.solved.penalty_type.fallback_lam(scales.natural), None
    path = settled_path(trials, scales, rank)
    warn_if_one_column_rules(problem.measured, path.hidden_errors)
    warn_if_fills_need_offsets(problem, path.hidden_errors)
    lam = path.best()
    return lam, trials.nearest_fit(0, rank, lam)


def _begin(
    problem: Problem,
    settings: Settings,
    earlier: Earlier | None,
    rng: np.random.Generator,
    bar: ProgressBar,
    checkpoint: Checkpoint,
) -> tuple[float, Start, bool]:
    """The user's lam, where the final descent starts, and whether that is already a fit."""
    if saved := checkpoint.descent():
        return saved[0] if settings.lam is None else settings.lam, saved[1], True
    if earlier is None and (sample := RowSample.draw(problem, settings, rng)):
        brief = sample.settings(settings)
        lam, start, warm = _begin_on(sample.problem, brief, None, rng, bar, checkpoint)
        solved, shown = sample.problem.with_lam(lam).solved, shown_on(bar, "fitting a sample")
        fit = Start.at(solved, descend(solved, start, brief, rng, shown, warm=warm).end)
        lam = lam / sample.lam_ratio if settings.lam is None else settings.lam
        return lam, sample.start_of_whole(fit), False
    return _begin_on(problem, settings, earlier, rng, bar, checkpoint)


def _begin_on(
    problem: Problem,
    settings: Settings,
    earlier: Earlier | None,
    rng: np.random.Generator,
    bar: ProgressBar,
    checkpoint: Checkpoint,
) -> tuple[float, Start, bool]:
    starter, lam = Starter(problem, settings, rng), settings.lam
    if lam is None:
        lam, trial = _choose_lam(problem, settings.rank, starter, bar, checkpoint)
        lam *= problem.lam_unit
        if trial is not None:
            return lam, trial, True
        if settings.first_batch:
            # Much of what one batch asks for only makes up for components that it cannot pin down.
            source = problem.objective.source
            lam /= 1 + 2 * source.shape[1] * settings.rank / source.size
    if earlier is not None and (resumed := starter.resumed(earlier, settings.rank, lam)):
        return lam, resumed, True
    return lam, starter.start(settings.rank), False


def _by_svd(problem: Problem, settings: Settings) -> bool:
    any_method = settings.polish == "auto" and settings.batch_size is None
    in_memory = can_decompose(problem.objective.source)
    return settings.lam == 0 and any_method and problem.is_pca and in_memory


def fit(
    source: Source,
    settings: Settings,
    earlier: Earlier | None,
    rng: np.random.Generator,
    bar: ProgressBar,
    checkpoint_file: FilePath | None = None,
    *,
    may_raise_lam: bool = False,
) -> Fit:
    """Like an automatic lam, one that a search has chosen rises if the fills turn out too large."""
    if settings.share == 1:
        settings = replace(settings, rank=min(source.shape), share=None)
    if settings.share is None:
        check_factors_fit(source.shape, settings.rank, source.dtype.itemsize, lazy=source.is_lazy)
        clean = source
        if settings.is_robust:
            clean = inliers(source, settings.pilot(source, settings.rank, settings.center, bar))
        problem = Problem.of(clean, settings)
        checks = checkpoint_file, may_raise_lam or settings.lam is None
        return _fit_problem(problem, source, settings, earlier, rng, bar, *checks)

    def fit_rank(rank: int) -> Fit:
        at_rank = replace(settings, rank=rank, share=None)
        return fit(source, at_rank, earlier, copy.deepcopy(rng), bar)

    problem = Problem.of(source, settings)
    nested = not (settings.is_robust or source.is_lazy) and _by_svd(
        problem, _without_needless_penalty(problem, settings)
    )
    return least_rank_fit(fit_rank, settings.share, min(source.shape), nested=nested)


def _without_needless_penalty(problem: Problem, settings: Settings) -> Settings:
    needless = settings.lam is None and problem.needs_no_penalty and settings.may_drop_penalty
    return replace(settings, lam=0.0) if needless else settings


def _fit_problem(
    problem: Problem,
    source: Source,
    settings: Settings,
    earlier: Earlier | None,
    rng: np.random.Generator,
    bar: ProgressBar,
    checkpoint_file: FilePath | None,
    may_raise_lam: bool,
) -> Fit:
    """Under a robust loss, `problem` is that of a copy of `source` without its outliers."""
    if settings.polish == "gauss-newton":
        check_size(problem.solved, settings.rank)
    if earlier is not None:
        settings = replace(settings, n_init=1)
    checkpoint = Checkpoint(checkpoint_file, source, problem, settings, rng)
    rng, settings = checkpoint.generator, _without_needless_penalty(problem, settings)
    given, ratio = settings.lam, weight_ratio(problem.objective.source, source)
    settings = replace(settings, lam=given and given / ratio)
    if _by_svd(problem, settings):
        found, run = solve_by_svd(problem.objective, settings, rng)
        lam, end = 0.0, run.end
        if not settings.is_robust:
            return Fit(problem, end, found, run, lam)
    else:
        lam, start, warm = _begin(problem, settings, earlier, rng, bar, checkpoint)
        checkpoint.lam, problem = lam, problem.with_lam(lam)
        run = best_descent(problem.solved, start, warm, settings, rng, bar, checkpoint)
        fills, start = GapFills(problem), replace(start, origin=None)  # which frees its scores
        # The whole descent may go further than the trials did, and meets other rows.
        while may_raise_lam and lam > 0 and fills.are_too_large(problem.solved, run.end.point):
            lam = checkpoint.lam = lam * LAM_STEP**2
            problem, shown = problem.with_lam(lam), shown_on(bar, "fitting", settings.max_iter)
            run = descend(problem.solved, start, settings, rng, shown, warm=warm)
        if settings.lam is None:
            warn_if_lam_removes_a_column(problem)
        end = _on_rows(problem, run.end)
    if settings.is_robust:
        problem, run, end = _descend_robustly(problem, end, source, ratio, settings, rng, bar)
        lam = given if given is not None and lam == settings.lam else lam * ratio
    else:
        end = _or_zero(problem.objective, end, problem.offsets)
    return Fit(problem, end, factors(problem.objective, end, problem.offsets_loss), run, lam)


def _on_rows(problem: Problem, end: Evaluation) -> Evaluation:
    """A solver's result, for the user's own objective."""
    if not problem.is_transposed:
        return end
    objective = problem.objective
    return objective.evaluate(other_side(problem.solved, end.point).point(objective, exact=True))


def _descend_robustly(
    clean: Problem,
    fit: Evaluation,
    source: Source,
    ratio: float,
    settings: Settings,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> tuple[Problem, Run, Evaluation]:
    """From the `fit` to the copy without outliers. `ratio` is the `weight_ratio` of the two."""
    squared, scale = clean.objective, noise_scale(clean.objective, fit)
    start = other_side(squared, fit.point) if clean.is_transposed else Start.at(squared, fit)
    measured = restored(clean.measured, source, ratio)
    loss = LOSSES[settings.loss](scale * ratio**0.5)
    offsets = squared.offsets.under_measured(loss.scale**2)
    robust = Objective(source, measured, loss, offsets, squared.penalty_type, squared.lam * ratio)

    def descend_on(seen: Source) -> tuple[tuple[Run, Evaluation], Regression]:
        problem = replace(clean, objective=replace(robust, source=seen), measured=measured)
        shown = shown_on(bar, "fitting robustly", settings.max_iter)
        run = descend(problem.solved, start, settings, rng, shown, warm=True)
        end = _or_zero(problem.objective, _on_rows(problem, run.end), problem.offsets)
        return (run, end), robust.regression(end.point)[0]

    run, end = screened_descent(source, squared.source, robust.regression(fit.point)[0], descend_on)
    # The copy's loss lacks the outliers' part, and is no baseline for this one.
    return replace(clean, objective=robust, measured=measured, offsets_loss=np.inf), run, end
