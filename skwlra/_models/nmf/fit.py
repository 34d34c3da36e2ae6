"""One fit: from the data to ordered profiles and their χ²."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, islice
from typing import Any

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.source import Source
from skwlra._data.standardization import Measured, standardize
from skwlra._models.nmf.descent import Descent, Factorization, TypicalRow
from skwlra._models.nmf.gaps import FitModel, prior_for_gaps, prior_for_later_gaps
from skwlra._models.nmf.known import Knowledge
from skwlra._models.nmf.limit_scale import has_marks, with_first_scale, with_settled_scale
from skwlra._models.nmf.losses import nmf_losses, noise_of
from skwlra._models.nmf.model import NonnegativeModel, last_pass
from skwlra._models.nmf.relabelling import relabelled
from skwlra._models.nmf.starts import (
    random_profiles,
    random_start,
    trial_fit,
    until_no_minimum_is_left,
)
from skwlra._models.nmf.steep import stages
from skwlra._optim.penalties.base import LARGEST_LAM
from skwlra._robust.restoring import restored, weight_ratio
from skwlra._robust.scale import NoiseScale, degrees_of_freedom
from skwlra._robust.screening import screened_descent
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class NMFSettings:
    rank: int
    lam: float | None  # None stands for "auto", as does the next but one
    loss: str
    n_init: int | None
    max_iter: int
    tol: float


@dataclass(frozen=True)
class NMFFit:
    model: NonnegativeModel
    measured: Measured
    descent: Descent
    contributions: Any
    sizes: Array  # as in `Factors`
    column_chi2: Array  # in the user's weights, like `starts`
    starts: Array
    expected_chi2: int
    noise: float  # the variance of √w·r, in the solvers' units
    lam: float  # in the user's unit


def _equivalent_lam(descent: Descent) -> float:
    """The lam whose penalty on these factors would be as large as the prior's term."""
    penalty, squares = descent.penalty_and_squares()
    least_squares = 2 * np.sqrt(squares) @ np.linalg.norm(descent.at.profiles, axis=0)
    return float(penalty / (least_squares or 1.0))


def _model(problem: Factorization, profiles: Array, measured: Measured) -> NonnegativeModel:
    """Contributions average one and the largest factor is first, but for what is known."""
    lengths, source = np.sum(profiles**2, axis=0), problem.source
    ridge = problem.lam / np.where(lengths > 0, lengths, 1.0)
    # A column's only entry does not show how it varies with its row.
    varies = problem.prior is None or source.filled_shape[0] == 1 or measured.counts != 1
    unit, others = measured.unit, (measured.weight_factors * varies, problem.loss, problem.prior)
    model = NonnegativeModel.of(profiles.T * unit, unit, ridge, *others)
    regression = model.regression(
        source.weight_unit, source.dtype, problem.typical_scores(profiles)
    )
    source = model.scored(source, source.weight_unit)
    totals = source.stack_and_sum(len(ridge), last_pass, model, regression)[1][0][0]
    components = model.components * (totals / source.filled_shape[0])[:, None]
    known, seen = problem.known, measured.counts > 0
    if problem.prior is not None:
        usual = components[:, seen].mean(axis=1, keepdims=True)
        components = np.where(~seen & known.is_free(), usual, components)
    order = known.order(components)
    known.warn_if_undetected(components[order], seen)
    components, averages = known.in_own_units(components[order])
    components = np.ascontiguousarray(components, dtype=source.dtype)
    return NonnegativeModel.of(components, unit, ridge[order], *others, averages)


def _best_start(
    problem: Factorization,
    measured: Measured,
    settings: NMFSettings,
    fit_model: FitModel,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> tuple[Descent, list[float]]:
    """The best start, under any prior that the gaps need, and the losses of all."""
    rank, stopping, source = settings.rank, (settings.max_iter, settings.tol), problem.source
    first: list[Descent] = []
    if settings.lam is None and source.size < np.prod(source.shape):
        drawn = partial(random_profiles, problem, measured.sizes, rank, 0, rng)
        bar.begin("choosing lam", None)
        prior, profiles = prior_for_gaps(fit_model, problem, rank, rng, bar)
        problem = replace(problem, prior=prior).on(source)
        first.append(trial_fit(problem, profiles, drawn, stopping, bar))

    bar.begin(f"trying {settings.n_init or 'several'} starts", None)
    others = (random_start(problem, measured.sizes, rank, n, stopping, rng, bar) for n in count())
    starts = chain(first, others)
    best, losses = None, []
    for descent in (
        islice(starts, settings.n_init) if settings.n_init else until_no_minimum_is_left(starts)
    ):
        losses.append(descent.loss())
        # Where rounding hides the difference, the start from the columns' means stands.
        lead = problem.floors[1] if first and best is first[0] else 0.0
        if best is None or descent.at.value < best.at.value - lead:
            best = descent
    assert best is not None
    return relabelled(best, settings.max_iter, bar), losses


def _descend_robustly(
    problem: Factorization,
    clean: Source,
    profiles: Array,
    stopping: tuple[int, float],
    bar: ProgressBar,
) -> Descent:
    def descend(seen: Source) -> tuple[Descent, Regression]:
        descent = Descent.of(replace(problem, source=seen), profiles).finish(*stopping, bar)
        return descent, problem.regression(descent.at.profiles)

    inlying = problem if clean.size == problem.source.size else problem.on(clean)
    return screened_descent(problem.source, inlying.source, problem.regression(profiles), descend)


def fit(
    source: Source,
    clean: Source,
    settings: NMFSettings,
    known: Knowledge,
    fit_model: FitModel,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> NMFFit:
    """Under a robust loss, all but the last descent see `clean`, which lacks the wild values."""
    rank, stopping = settings.rank, (settings.max_iter, settings.tol)
    loss = nmf_losses()[settings.loss]
    measured = standardize(clean, None, None)
    kind = noise_of(loss()).for_data(clean, measured)
    known.check_units(measured.unit, source.dtype)
    lam_unit = measured.unit ** (kind.degree - 1)
    ratio = weight_ratio(clean, source)
    lam = min((settings.lam or 0.0) / ratio / lam_unit, LARGEST_LAM)
    equal = measured.equal_weights and clean.size == np.prod(source.shape)
    sources = stages(clean.coarse() if equal else clean)
    problem = Factorization(next(sources), measured.scaling, lam, kind.plain, known=known)
    unknowns = problem.n_unknowns(rank)
    if is_censored := has_marks(source):
        problem = with_first_scale(problem, measured.sizes, rank, unknowns, stopping[0], rng, bar)

    best, losses = _best_start(problem, measured, settings, fit_model, rng, bar)
    bar.begin("fitting", settings.max_iter)
    problem = best.finish(*stopping, bar).problem
    for steeper in sources:
        problem = problem.on(steeper)
        best = Descent.of(problem, best.at.profiles).finish(*stopping, bar)
    if is_censored:
        best = with_settled_scale(best, unknowns, settings.tol, lambda d: d.finish(*stopping, bar))
        problem = best.problem
    chosen_lam = settings.lam
    if chosen_lam is None:
        chosen_lam = _equivalent_lam(best) * lam_unit * ratio
    if settings.lam is None and problem.prior is None:
        bar.begin("preparing for gaps", None)
        problem = replace(problem, prior=prior_for_later_gaps(fit_model, best))
    if is_censored:
        noise = problem.loss.scale**2
    elif not loss.is_robust:
        noise = best.loss() / degrees_of_freedom(source.size, unknowns)
        noise = max(noise, problem.least_variance, kind.least_variance(best))
    else:
        noise = NoiseScale.of(clean, unknowns).variance(
            problem.source, problem.regression(best.at.profiles)
        )
        noise, measured = noise * ratio, restored(measured, source, ratio)
        losses = [each * ratio for each in losses]
        prior = problem.prior and problem.prior.reweighted(ratio)
        typical = TypicalRow.of(clean, measured.scaling)
        problem = Factorization(
            source, measured.scaling, lam * ratio, loss(noise**0.5), prior, typical, known
        ).on(source)
        best = _descend_robustly(problem, clean, best.at.profiles, stopping, bar)

    model = _model(problem, best.at.profiles, measured)
    regression = model.regression(source.weight_unit, source.dtype)
    rows = model.scored(source, source.weight_unit)
    contributions, (sums, squares) = rows.stack_and_sum(rank, last_pass, model, regression)
    sizes = np.sqrt(sums[1]) * model.lengths * measured.unit
    with np.errstate(over="ignore"):
        to_user = (measured.unit ** (kind.degree / 2) / np.sqrt(measured.weight_factors[0])) ** 2
        chi2 = squares * to_user, np.sort(losses) * to_user
    expected = max(source.size - unknowns, 1)
    return NMFFit(model, measured, best, contributions, sizes, *chi2, expected, noise, chosen_lam)
