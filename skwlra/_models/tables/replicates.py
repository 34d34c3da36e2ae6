"""Refits to bootstraps of the rows, which give random draws the uncertainty of the models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtr

from skwlra._backend.clusters import Cells
from skwlra._models.tables.effects import Effects
from skwlra._models.tables.ensemble import Ensemble, Member, Replicate, WeightedMember
from skwlra._models.tables.normal_scores import with_tails
from skwlra._models.tables.ranges import PILE
from skwlra._models.tables.sample import TableSample
from skwlra._selection.holdout import SHARE
from skwlra._utils.random import child_generators
from skwlra._utils.typing import Array

# Twice the 20 imputations that are usually pooled. A low-rank model draws its own parameters.
_REPLICATES, _LOCAL_REPLICATES = 40, 8
_QUANTILES = np.linspace(0, 1, 201)
_PASSES = 4
# A column is judged with those in the same turn hidden too: at most a tenth, as in the folds.
_MOST_TURNS = round(1 / SHARE)


def _piled(sample: TableSample) -> list[int]:
    """The columns of over two values that have a pile at either end, as zeros make."""
    (values, sites), piled = sample.cells, []
    for at in sample.normal_scores.knots:
        seen = values[sites[:, at] > 0, at]
        if max(np.sum(seen == end) for end in (seen.min(), seen.max())) > 1 + PILE * len(seen):
            piled.append(at)
    return piled


def _drawn_quantiles(
    draw: Callable[[Cells, np.random.Generator], Array],
    view: Cells,
    piled: list[int],
    rng: np.random.Generator,
) -> dict[int, Array]:
    """Of a model's draws in the observed cells of those columns. Each pass hides and draws some."""
    if not piled:
        return {}
    turns, draws = np.full(view.sites.shape, -1), np.empty(view.sites.shape)
    turns[:, piled] = rng.integers(_PASSES, size=(len(turns), len(piled)))
    for turn in range(_PASSES):
        np.copyto(draws, draw(view.without(turns == turn), rng), where=turns == turn)
    return {at: np.quantile(draws[view.sites[:, at] > 0, at], _QUANTILES) for at in piled}


def _margins(
    drawn: dict[int, Array], sample: TableSample, rng: np.random.Generator
) -> dict[int, Array]:
    """Knots that take those quantiles to the quantiles of a bootstrap of the same cells' values.

    No Gaussian draws a pile, but these maps do.
    """
    margins = {}
    for at, scores in drawn.items():
        seen = sample.cells.values[sample.cells.sites[:, at] > 0, at]
        values = np.quantile(rng.choice(seen, len(seen)), _QUANTILES, method="nearest")
        margins[at] = with_tails(np.stack([values, scores]), sample.bounds[:, at], len(seen))[::-1]
    return margins


def _drawn_by_effects(
    effects: Effects, sample: TableSample, view: Cells, rng: np.random.Generator
) -> Array:
    encoding, draws = sample.encoding, np.zeros(view.sites.shape)
    known = view.columns(encoding.numbers), encoding.codes(sample.table.entries)
    draws[:, encoding.numbers] = effects.draw(*known, rng)
    return draws


def _chances_of_scores(singles: list[Member], sample: TableSample) -> Array:
    """That the second model, of the normal scores, gives a column's values the greater density.

    Squared errors hardly tell the two apart, since they see neither skew nor uneven noise. Yet the
    one continues a skewed column by factors, and the other by equal steps. This is the weight that
    Yao et al. call pseudo-BMA+ (Bayesian Analysis 13, 2018), for many entries.
    """
    seen, logs = sample.cells.sites > 0, np.zeros((2, sample.n_rows, sample.width))
    turns = np.arange(sample.width) % _MOST_TURNS
    for model, view, own in zip(singles, sample.views, logs, strict=True):
        for turn in np.unique(turns):
            hidden = seen & (turns == turn)
            means, variances = model.predict(view.without(hidden), variances=True)
            assert variances is not None
            variances = np.maximum(variances[hidden], 1e-12) + 1 / view.sites[hidden]
            own[hidden] = -((view.values - means)[hidden] ** 2 / variances + np.log(variances)) / 2
    slopes = sample.normal_scores.slopes(sample.cells.values, seen)
    gains = seen * (logs[1] - np.log(slopes) - logs[0])
    totals = gains.sum(axis=0)
    squares = np.sum(seen * (gains - totals / np.maximum(seen.sum(axis=0), 1)) ** 2, axis=0)
    # Akaike's correction, since a map was fitted to these values, with a slope for each unit.
    for at, knots in sample.normal_scores.knots.items():
        totals[at] -= np.ptp(np.interp(sample.extremes[:, at], *knots))
    return ndtr(totals / np.sqrt(np.maximum(squares, 1e-24)))


def _drawing_models(ensemble: Ensemble, sample: TableSample) -> list[WeightedMember]:
    """With their weights among the draws that the random effects leave.

    A full covariance stands in for the linear model where it can, since a low rank leaves out weak
    correlations. That would bias what is computed from the draws.
    """
    rests = np.maximum(1 - ensemble.effect_weights, 1e-12)
    models = [
        each._replace(weight=each.weight / rests)
        for each in ensemble.members
        if not each.member.is_single
    ]
    left = np.maximum(1 - sum(each.weight for each in models), np.zeros(sample.width))
    single = sample.single(sample.cells, draws=True)
    if not sample.normal_scores.knots:
        return [*models, WeightedMember(left, False, single)]
    of_scores = sample.single(sample.views[1], draws=True)
    share = left * _chances_of_scores([single, of_scores], sample)
    return [
        *models,
        WeightedMember(share, True, of_scores),
        WeightedMember(left - share, False, single),
    ]


def with_replicates(
    ensemble: Ensemble | None, sample: TableSample, rng: np.random.Generator
) -> Ensemble | None:
    """They are in a random order, with each model as often as its mean weight in the gaps asks."""
    if ensemble is None and not sample.is_narrow:
        return None
    none = np.zeros(sample.width)
    ensemble = ensemble or Ensemble(sample.units, sample.normal_scores, [], none, none, none, none)
    models = _drawing_models(ensemble, sample)
    gaps = 1 + np.sum(sample.cells.sites == 0, axis=0)  # later rows may have one anywhere
    ends = np.cumsum([np.average(each.weight, weights=gaps) for each in models[:-1]])
    count, piled = _REPLICATES if sample.is_narrow else _LOCAL_REPLICATES, _piled(sample)
    picks = np.searchsorted(ends, (rng.permutation(count) + 0.5) / count)

    def replicate(job: tuple[int, np.random.Generator]) -> Replicate:
        (_, on_normal_scores, member), own = models[job[0]], job[1]
        member = member.resampled(view := sample.views[on_normal_scores], sample.units.noise, own)
        drawn = _drawn_quantiles(member.draw, view, piled, own)
        return Replicate(_margins(drawn, sample, own), on_normal_scores, member)

    jobs = list(zip(picks, child_generators(rng, count), strict=True))
    ensemble = replace(ensemble, replicates=list(sample.table.threads.map(replicate, jobs)))
    if ensemble.effects is None:
        return ensemble
    draw = partial(_drawn_by_effects, ensemble.effects, sample)
    drawn = _drawn_quantiles(draw, sample.views[1], piled, rng)
    return replace(ensemble, effect_margins=[_margins(drawn, sample, rng) for _ in jobs])
