"""Refits to bootstraps of the rows, which give random draws the uncertainty of the models."""

from dataclasses import replace

import numpy as np

from skwlra._backend.clusters import Cells
from skwlra._models.tables.ensemble import Ensemble, Member, Replicate
from skwlra._models.tables.ranges import PILE
from skwlra._models.tables.sample import TableSample
from skwlra._utils.random import child_generators
from skwlra._utils.typing import Array

# Twice the 20 imputations that are usually pooled. A low-rank model draws its own parameters.
_REPLICATES, _LOCAL_REPLICATES = 40, 8
_QUANTILES = np.linspace(0, 1, 201)
_PASSES = 4


def _piled(sample: TableSample) -> Array:
    """The columns of over two values that have a pile at either end, as zeros make."""
    (values, sites), piled = sample.cells, []
    for at, knots in sample.normal_scores.knots.items():
        seen = values[sites[:, at] > 0, at]
        if max(np.sum(seen == end) for end in knots[0, [0, -1]]) > 1 + PILE * len(seen):
            piled.append(at)
    return np.array(piled, int)


def _margins(
    member: Member, view: Cells, cells: Cells, piled: Array, rng: np.random.Generator
) -> dict[int, Array]:
    """Knots that take the quantiles of a model's draws to those of the values in the same cells.

    No Gaussian draws a pile, but these maps do. Each pass hides and draws some observed cells.
    """
    if not len(piled):
        return {}
    turns, draws = np.full(view.sites.shape, -1), np.empty(view.sites.shape)
    turns[:, piled] = rng.integers(_PASSES, size=(len(turns), len(piled)))
    for turn in range(_PASSES):
        np.copyto(draws, member.draw(view.without(turns == turn), rng), where=turns == turn)
    margins = {}
    for at in piled.tolist():
        rows = np.flatnonzero(cells.sites[:, at] > 0)
        values = cells.values[rng.choice(rows, len(rows)), at]
        ends = (
            np.quantile(draws[rows, at], _QUANTILES),
            np.quantile(values, _QUANTILES, method="nearest"),
        )
        margins[at] = np.stack(ends)
    return margins


def with_replicates(
    ensemble: Ensemble | None, sample: TableSample, rng: np.random.Generator
) -> Ensemble | None:
    """They are in a random order, with each member as often as its mean weight asks.

    A full covariance stands in for the linear model where it can, since a low rank leaves out weak
    correlations. That would bias what is computed from the draws.
    """
    if ensemble is None and not sample.is_narrow:
        return None
    none = np.zeros(sample.width)
    ensemble = ensemble or Ensemble(sample.units, sample.normal_scores, [], none, none, none)
    models = [(each.on_normal_scores, each.member) for each in ensemble.members]
    models.append((False, sample.single(sample.cells)))
    rests = np.maximum(1 - ensemble.effect_weights, 1e-12)
    ends = np.cumsum([np.mean(each.weight / rests) for each in ensemble.members])
    count, piled = _REPLICATES if sample.is_narrow else _LOCAL_REPLICATES, _piled(sample)
    picks = np.searchsorted(ends, (rng.permutation(count) + 0.5) / count)

    def replicate(job: tuple[int, np.random.Generator]) -> Replicate:
        (on_normal_scores, member), own = models[job[0]], job[1]
        member = member.resampled(view := sample.views[on_normal_scores], sample.units.noise, own)
        return Replicate(_margins(member, view, sample.cells, piled, own), on_normal_scores, member)

    jobs = list(zip(picks, child_generators(rng, count), strict=True))
    return replace(ensemble, replicates=list(sample.table.threads.map(replicate, jobs)))
