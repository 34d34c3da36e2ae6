"""Descents from one start or several."""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._models.riemannian.adaptive import adaptive, estimate, step_rule
from skwlra._models.riemannian.batches import EqualBatches, GrowingBatches
from skwlra._models.riemannian.checkpoint import Checkpoint
from skwlra._models.riemannian.entrywise import entrywise
from skwlra._models.riemannian.paper import check_kappa
from skwlra._models.riemannian.settings import Settings
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.solvers.continuation import annealed_start
from skwlra._optim.solvers.polish import polish
from skwlra._optim.solvers.progress import FIRST_INEXACTNESS, Listener, Progress, shown_on
from skwlra._optim.start import Start, random_start
from skwlra._utils.progress_bar import ProgressBar


@dataclass(frozen=True)
class Run:
    """One descent from one start."""

    end: Evaluation
    progress: Progress
    kappa: float
    alpha: float


def descend(
    objective: Objective,
    start: Start,
    settings: Settings,
    rng: np.random.Generator,
    listener: Listener | None,
    *,
    warm: bool,
) -> Run:
    progress = Progress(settings.max_iter, settings.tol, listener)
    sampled = start.sampled_rows > 0
    inexactness = 0.0 if warm or settings.polish is None else FIRST_INEXACTNESS
    if start.origin is not None and settings.polish is not None:  # its rows are nearly solved
        inexactness = settings.tol
    current = (
        estimate(objective, start, settings.tol, rng)
        if sampled
        else start.evaluate(objective, inexactness=inexactness)
    )
    rule = step_rule(settings.kappa, settings.alpha, settings.epsilon, objective, current)
    kappa, alpha, n_rows = rule.kappa, rule.alpha, objective.source.shape[0]
    # The noise of small batches would undo a warm start.
    batches = EqualBatches(settings.batch_size or n_rows, n_rows)
    if settings.batch_size is None and not warm:
        batches = GrowingBatches.for_(objective, settings.rank, start.sampled_rows)
    stages = {"is_estimate": sampled, "hand_over": settings.polish is not None}
    current = adaptive(objective, current, rule, batches, progress, rng, **stages)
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


def best_descent(
    objective: Objective,
    start: Start,
    warm: bool,
    settings: Settings,
    rng: np.random.Generator,
    bar: ProgressBar,
    checkpoint: Checkpoint,
) -> Run:
    """Descend from `start`, then from random starts until there have been `n_init`."""
    run_from = _descend_entrywise if settings.solver == "entrywise" else descend
    first_attempt, finished = checkpoint.attempts()
    best = (
        None if finished is None else run_from(objective, finished, settings, rng, None, warm=True)
    )
    for attempt in range(first_attempt, max(settings.n_init, first_attempt + 1)):
        origin = start
        if attempt > first_attempt:
            if settings.polish is None:
                origin = random_start(objective, start, rng)
            else:
                origin = annealed_start(objective, start, attempt - 1, rng)
            # The entrywise solver would otherwise start from the SVD again.
            warm = settings.solver == "entrywise" or settings.polish is not None
        shown = shown_on(bar, f"start {attempt + 1}" if attempt else "fitting", settings.max_iter)
        listener = checkpoint.watch(shown, attempt, best.end if best else None)
        run = run_from(objective, origin, settings, rng, listener, warm=warm)
        best = min(best or run, run, key=lambda candidate: candidate.end.value)
    assert best is not None
    if objective.loss.is_squared and not settings.is_robust:
        # No later solve starts from the guesses, which are as large as the scores.
        return replace(best, end=replace(best.end, guesses=None))
    return best
