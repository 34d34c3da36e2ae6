"""Random fills that respect what each column can hold."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skwlra._backend.clusters import Cells
from skwlra._backend.truncation import truncated
from skwlra._data.entries import Entries
from skwlra._data.output import as_dense
from skwlra._data.source import Source
from skwlra._models.tables.encoding import Encoding, Rare, level_shares
from skwlra._models.tables.ensemble import Ensemble, Member, Replicate
from skwlra._models.tables.normal_scores import ROUNDING, extended
from skwlra._prediction.protocols import PosteriorModel
from skwlra._utils.typing import Array

# More choices than this are drawn in a few batches, and not each given all the earlier ones.
_MOST_ROUNDS = 16


class OneHotGroup(NamedTuple):
    """Columns of which at most one is `high`: a category's indicators, or a two-valued column."""

    span: slice
    low: float
    high: float

    def drawn(self, means: Array, rng: np.random.Generator) -> Array:
        levels = _levels(level_shares((means - self.low) / (self.high - self.low)), rng)
        return np.where(levels[:, None] == 1 + np.arange(means.shape[1]), self.high, self.low)


def _levels(chances: Array, rng: np.random.Generator) -> Array:
    return np.sum(chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1)), axis=1)


def draw_about(
    value: float, count: int, bounds: Array, size: int, rng: np.random.Generator
) -> Array:
    """For a column whose few entries all have this value, which is then all that shows its unit.

    Their deviation is the mean one that they would have if one lay its own size away.
    """
    means, stds = np.full(size, value), np.full(size, abs(value) / count)
    return truncated(rng.normal(means, stds), means, stds, *np.outer(bounds, np.ones(size)))


def draw_by_effects(
    ensemble: Ensemble,
    cells: Cells,
    codes: Array,
    encoding: Encoding,
    turn: int,
    rng: np.random.Generator,
) -> tuple[Array, dict[int, Rare]]:
    """The holes that the random effects draw, with NaN elsewhere, and the rare levels among them.

    They draw the categories with rare levels, and as often as its weight asks, each number and
    each category that one of those predicts.
    """
    effects, units, codes = ensemble.effects, ensemble.units, codes.copy()
    assert effects is not None
    scores, rare = ensemble.normal_scores.forward(cells).columns(encoding.numbers), {}
    draws, taken = np.zeros(cells.values.shape), ensemble.effect_weights > rng.random()
    indicators = np.zeros(draws.shape)
    for place, at in enumerate(np.flatnonzero(encoding.is_nominal).tolist()):
        span, width = encoding.span(at), encoding.widths[at]
        is_related = bool(effects.parents[place])
        taken[span] = encoding.has_rare_levels[at] or (is_related and taken[span.start])
        if taken[span.start]:
            for rows, chances in effects.chances(scores, codes, place):
                codes[rows, place] = _levels(chances, rng)
            indicators[:, span] = np.minimum(codes[:, [place]], width) == 1 + np.arange(width)
        if encoding.has_rare_levels[at]:
            rare[at] = Rare(codes[:, place], *np.ones((2, len(codes))))
    draws[:, encoding.numbers] = effects.draw(scores, codes, rng)
    margins = ensemble.effect_margins[turn % len(ensemble.effect_margins)]
    maps = ensemble.normal_scores.with_margins(margins)
    draws = units.centers + units.scales * maps.backward(draws)
    draws = np.where(encoding.is_nominal[encoding.owners], indicators, draws)
    return np.where(taken & (cells.sites == 0), draws, np.nan), rare


def draw(
    part: Source,
    posterior: PosteriorModel,
    ensemble: Ensemble | None,
    first: Array,
    turn: int,
    weight_unit: float | Array,
    bounds: list[Array],
    choices: list[OneHotGroup],
    rng: np.random.Generator,
) -> Array:
    """Cells with a limit are drawn from the linear model, as are all if there are no replicates.

    `first` holds the cells that are drawn already, and NaN elsewhere.
    """
    if ensemble is None or not ensemble.replicates:
        draws = posterior.draw(part, weight_unit, bounds, rng)
        means = posterior.reconstruct(part, weight_unit) if choices else draws
        for choice in choices:
            draws[:, choice.span] = choice.drawn(means[:, choice.span], rng)
        return np.where(np.isnan(first), draws, first)
    replicate = ensemble.replicates[turn % len(ensemble.replicates)]
    known, is_open = part, np.isnan(first)
    if not is_open.all():  # another model drew those, so they may break a relation of this one
        known = part.transformed(_joined, first, ensemble.units.best_weights / weight_unit)
        known = posterior.without_conflicts(known, weight_unit)
    cells = ensemble.units.cells(known, posterior, weight_unit)
    draws = np.where(
        is_open, _from_replicate(ensemble, replicate, cells, bounds, choices, rng), first
    )
    if part.has_limits:
        seen = as_dense(part.entries, np.ones(part.size, bool), False)
        draws[seen] = posterior.draw(part, weight_unit, bounds, rng)[seen]
    return draws


def _joined(entries: Entries, drawn: Array, weights: Array) -> Entries:
    """With the cells that are `drawn` as exact entries of their columns' `weights`."""
    is_open = np.isnan(drawn)
    kept = ~is_open | as_dense(entries, np.ones(entries.size, bool), False)

    def joined(own: Array, others: Array | int) -> Array:
        return np.where(is_open, as_dense(entries, own, 0), others)[kept].astype(own.dtype)

    return replace(
        entries,
        indptr=np.append(0, np.cumsum(kept.sum(axis=1))),
        indices=np.nonzero(kept)[1],
        values=joined(entries.values, drawn),
        weights=joined(entries.new_weights().astype(entries.dtype), weights),
        sides=None if entries.sides is None else joined(entries.sides, 0),
    )


def _from_replicate(
    ensemble: Ensemble,
    replicate: Replicate,
    cells: Cells,
    bounds: list[Array],
    choices: list[OneHotGroup],
    rng: np.random.Generator,
) -> Array:
    """The categories come first, each given those before, and then the numbers given them all."""
    centers, scales, normal_scores = (
        ensemble.units.centers,
        ensemble.units.scales,
        ensemble.view_of(replicate),
    )
    cells, holes = normal_scores.forward(cells), cells.sites == 0
    chosen = np.full(holes.shape, np.nan)
    for batch in (choices[first::_MOST_ROUNDS] for first in range(min(len(choices), _MOST_ROUNDS))):
        rows = np.flatnonzero(holes[:, [choice.span.start for choice in batch]].any(axis=1))
        if not len(rows):
            continue
        means = centers + scales * replicate.member.predict(cells.take(rows), variances=False)[0]
        for choice in batch:
            span, open_ = choice.span, holes[rows, choice.span.start]
            chosen[rows[open_], span] = values = choice.drawn(means[open_, span], rng)
            cells.values[rows[open_], span] = (values - centers[span]) / scales[span]
            cells.sites[rows[open_], span] = np.inf
    maps = normal_scores.with_margins(replicate.margins)
    draws = maps.backward(replicate.member.draw(cells, rng))
    with np.errstate(over="ignore"):
        lows, highs = (np.array(bounds) - centers) / scales
    _redraw_outside(
        draws, holes & np.isnan(chosen), lows, highs, replicate.member, cells, maps.knots, rng
    )
    return np.where(np.isnan(chosen), centers + scales * draws, chosen)


def _redraw_outside(
    draws: Array,
    holes: Array,
    lows: Array,
    highs: Array,
    member: Member,
    cells: Cells,
    maps: dict[int, Array],
    rng: np.random.Generator,
) -> None:
    """Replace standardised draws beyond their bounds by draws from between them.

    `maps` holds, for some columns, knots from the values to the member's scale. Their draws never
    leave the knots' range, so a bound at its end, such as that of a pile of zeros, is none.
    """
    bounds, is_beyond = np.array([lows, highs]), {}
    for at, knots in maps.items():
        (low, high), (first, last) = bounds[:, at], knots[0, [0, -1]]
        rounding, is_beyond[at] = ROUNDING * (last - first), low > last or high < first
        cuts = np.array([low > first + rounding, high < last - rounding])
        lows[at], highs[at] = np.where(cuts, [low, high], [-np.inf, np.inf])
        bounds[:, at] = extended(np.array([lows[at], highs[at]]), knots)
    outside = holes & ((draws < lows) | (draws > highs))
    if not outside.any():
        return
    rows, (_, j) = np.flatnonzero(outside.any(axis=1)), np.nonzero(outside)
    means, variances = member.predict(cells.take(rows), variances=True)
    assert variances is not None
    means, stds = means[outside[rows]], np.sqrt(np.maximum(variances[outside[rows]], 1e-12))
    found = truncated(rng.normal(means, stds), means, stds, *bounds[:, j])
    for at, knots in maps.items():
        own = found[j == at]
        found[j == at] = (
            extended(own, knots[::-1]) if is_beyond[at] else np.interp(own, *knots[::-1])
        )
    draws[outside] = found
