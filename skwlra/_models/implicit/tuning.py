"""Choosing the rank, the ridge and the confidence by the ranking of hidden interactions."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skwlra._data.source import Block, Source
from skwlra._models.implicit.bundles import Bundles
from skwlra._models.implicit.confidence import HIDDEN_SHARE, Confidence, constants
from skwlra._models.implicit.descent import Spectrum
from skwlra._models.implicit.neighbours import popular_columns
from skwlra._models.implicit.objective import ClickObjective
from skwlra._models.implicit.trials import Candidate, RankingFold, Setting, n_alive
from skwlra._optim.solvers.progress import shown_on
from skwlra._selection.holdout import scattered_folds
from skwlra._selection.search import CLEAR, SETTLED, Search
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# Where the search begins, and the rank beyond which a pass is too dear.
_FIRST_RANK, _FIRST_LEVEL, _MOST_RANK = 64, 3.0, 256
# The ridge moves by quarter octaves. The rank, the confidence and the neighbours' ridge, about
# which the ranking is flatter, move by octaves.
_LAM_STEP = 2**0.25
_POWERS = (0.0, 0.25, 0.5, 1.0)
# Of the item-to-item term. An even blend of two models is the one to beat, so it comes first.
_SHARES = (0.5, 0.25, 0.75)
_COLUMNS = ("n_components", "lam", "confidence", "count_power", "ndcg")
_Signs = tuple[int, ...]


@dataclass(frozen=True)
class Requested:
    """None is still to be chosen."""

    rank: Any
    lam: Any
    confidence: Any


class Tuned(NamedTuple):
    lam: float
    confidence: Confidence
    V: Array
    blend: tuple[float, float] | None  # the neighbours' ridge and share
    table: dict[str, Array]


def _power_sum(block: Block, power: float) -> tuple[float]:
    entries = block.own_entries
    return (float(entries.values.astype(np.float64) ** power @ entries.new_weights()),)


class Tuner:
    """One setting at a time is stepped while that helps."""

    def __init__(
        self, counts: Source, asked: Requested, rng: np.random.Generator, bar: ProgressBar
    ) -> None:
        self._counts, self._asked, self._rng = counts, asked, rng
        self._is_even = constants(counts)[0] is not None
        self._most_rank = min(_MOST_RANK, *counts.filled_shape)
        self._means: dict[float, float] = {}
        self._trials: list[RankingFold] = []
        self._search = Search(self._folds(bar))

    def _folds(self, bar: ProgressBar) -> Iterator[RankingFold]:
        # An absent cell is no gap, so there is no shape of gaps to follow.
        folds = scattered_folds(self._counts, self._rng, round(1 / HIDDEN_SHARE), HIDDEN_SHARE)
        shown, bundles = shown_on(bar, "choosing the settings"), Bundles.of(self._counts)
        for fold in filter(len, (bundles.whole(self._counts, each) for each in folds)):
            self._trials.append(RankingFold(self._counts, fold, self._confidence, self._rng, shown))
            yield self._trials[-1]

    def _confidence(self, setting: Setting) -> Confidence:
        if self._asked.confidence:
            return Confidence(self._asked.confidence, 1.0)
        if (power := setting.power) not in self._means:
            counts = self._counts
            self._means[power] = counts.sum(_power_sum, power)[0] * counts.weight_unit / counts.size
        return Confidence(float(setting.level / self._means[power]), power, is_rounded=True)

    def run(self) -> Tuned:
        asked, counts = self._asked, self._counts
        rank = asked.rank or min(_FIRST_RANK, self._most_rank)
        first = Setting(rank, 1.0, _FIRST_LEVEL, float(bool(asked.confidence)))
        objective = ClickObjective.of(counts, self._confidence(first), 1.0, precise=False)
        first = first._replace(lam=asked.lam or self._first_lam(objective))
        if self._trials and not asked.lam:
            first = self._for_confidence(first, _mean_confidence(objective))
        chosen = self._chosen(first) if self._trials else Candidate(first if asked.lam else None)
        setting = chosen.setting or first._replace(lam=_removing_all(objective))
        if chosen.setting and self._trials:
            V = self._trials[0].factors[setting]
        else:
            objective = replace(objective, lam=setting.lam)
            V = Spectrum.of(objective, asked.rank or 1, self._rng).start(objective)
            V = V if chosen.setting else V * np.finfo(np.float32).eps  # at the optimum, to rounding
        if not asked.rank:
            V = V[:, : max(n_alive(V, setting.lam), 1)]
        blend = (chosen.ridge, chosen.share) if chosen.share else None
        return Tuned(setting.lam, self._confidence(setting), V, blend, self._table())

    def _first_lam(self, objective: ClickObjective) -> float:
        """Half of what would remove a component of noise, or the leading one if that is less.

        Noise has a norm of about the root of a row's entries plus the root of a column's.
        """
        size = self._counts.size
        noise = sum(np.sqrt(size / length) for length in self._counts.filled_shape)
        leading = Spectrum.of(objective, 1, self._rng).values[0]
        return float(_mean_confidence(objective) * min(noise, leading / 2) / 2)

    def _for_confidence(self, first: Setting, level: float) -> Setting:
        """The first ridge grows in proportion to the `level` of confidence, and the best one less.

        One that leaves little but popularity gives small steps no slope to follow, so it is halved.
        """
        halvings = np.arange(max(round(np.log2(level / _FIRST_LEVEL)), 0) + 1)
        line = (Candidate(first._replace(lam=lam)) for lam in (first.lam / 2**halvings).tolist())
        return _setting(min(self._search.walk(line, patience=2), key=self._search.loss))

    def _table(self) -> dict[str, Array]:
        measures = self._trials[0].measures if self._trials else {}
        rows = [
            (each.rank, each.lam, self._confidence(each).factor, each.power, measure)
            for each, measure in measures.items()
        ]
        return {name: np.array([row[at] for row in rows]) for at, name in enumerate(_COLUMNS)}

    def _chosen(self, first: Setting) -> Candidate:
        search, best, n_folds = self._search, Candidate(first), 0
        # On few users, the steps are taken again once more folds have made them clear.
        while n_folds < len(search.folds):
            n_folds, best = len(search.folds), self._climbed(best)
            rivals = [Candidate(each) for each in self._trials[-1].measures]
            best = search.choose([best, *(c for c in rivals if _rank(c) == _rank(best))], 0.0)
        if self._asked == Requested(None, None, None):
            best = self._blended(best)
        if self._asked.lam:  # popularity is the fit under a ridge that removes every component
            return best
        # The best of many candidates is flattered by its own folds, so it has to win clearly.
        return search.choose([Candidate(), best], CLEAR)

    def _along(
        self, best: Candidate, moved: Callable[[Candidate, int], Candidate], signs: _Signs = (1, -1)
    ) -> Candidate:
        """Take steps forwards while they help, or else backwards.

        Near its top the NDCG is concave, so a step backwards gains at most what one forwards lost.
        """
        search = self._search
        for sign in signs:
            line = search.walk(itertools.accumulate(itertools.repeat(sign), moved, initial=best))
            if (found := min(line, key=search.loss)) != best:
                return found
            if line[-1] != best and self._is_slight(line[-1], best):
                break
        return best

    def _is_slight(self, candidate: Candidate, other: Candidate) -> bool:
        """Whether they differ neither clearly nor, for all that is known, markedly."""
        mean, error = self._search.difference(candidate, other)
        return abs(mean) <= min(CLEAR * error, -SETTLED * self._search.loss(other) - CLEAR * error)

    def _moved(
        self, best: Candidate, lam: float, level: float = 1.0, signs: _Signs = (1, -1)
    ) -> Candidate:
        """Along the line on which each step multiplies by these factors."""

        def moved(candidate: Candidate, sign: int) -> Candidate:
            own = _setting(candidate)
            if own.level * level**sign <= 1:  # which is the least confidence
                return candidate
            if lam != 1:
                own = own._replace(lam=self._on_grid(own.lam * lam**sign))
            return Candidate(own._replace(level=own.level * level**sign))

        return self._along(best, moved, signs)

    def _resized(self, best: Candidate, factor: float, signs: _Signs) -> Candidate:
        """Along the line on which each step multiplies the rank by that."""

        def moved(candidate: Candidate, sign: int) -> Candidate:
            own = _setting(candidate)
            rank = own.rank + sign * max(round(own.rank * abs(factor**sign - 1)), 1)
            return Candidate(own._replace(rank=min(max(rank, 1), self._most_rank)))

        return self._along(best, moved, signs)

    def _on_grid(self, lam: float) -> float:
        """The ridge that has been tried, if `lam` differs from it only by rounding."""
        tried = (each.lam for trials in self._trials for each in trials.measures)
        return next((each for each in tried if np.isclose(each, lam, atol=0)), lam)

    def _climbed(self, best: Candidate) -> Candidate:
        asked, search = self._asked, self._search
        step = 1.0 if asked.lam else _LAM_STEP

        def best_lam(candidate: Candidate) -> Candidate:
            return candidate if asked.lam else self._moved(candidate, step)

        best = best_lam(best)
        if asked.lam and not asked.rank:  # a ridge may be too weak to remove the noise
            best = self._resized(self._resized(best, 2.0, (-1,)), _LAM_STEP, (1, -1))
        if not asked.confidence:
            # Twice the confidence asks for between √2 and 2 times the ridge.
            best = self._moved(best, step**3, 2.0)
            if not self._is_even:
                line = (Candidate(_setting(best)._replace(power=power)) for power in _POWERS)
                best = min([best, *search.walk(line)], key=search.loss)
            best = best_lam(best)
        while not asked.rank and self._uses_its_rank(setting := _setting(best)):
            wider = Candidate(setting._replace(rank=min(2 * setting.rank, self._most_rank)))
            if self._is_slight(wider, best):
                break
            # A lower rank shrinks too, so a higher one needs no less of a ridge.
            wider = wider if asked.lam else self._moved(wider, step, signs=(1,))
            if search.simplest([best, wider], CLEAR) == best:
                break
            best = wider
        return best

    def _uses_its_rank(self, setting: Setting) -> bool:
        self._search.losses(Candidate(setting))
        V = self._trials[0].factors[setting]
        return n_alive(V, setting.lam) == setting.rank < self._most_rank

    def _blended(self, best: Candidate) -> Candidate:
        # The noise in a column's co-counts, which grows with the columns that predict it.
        ridge = float(np.sqrt(self._counts.column_counts[popular_columns(self._counts)].sum()))
        # Its best partner need not be the best setting alone, so another confidence is tried.
        own, measures = _setting(best), self._trials[-1].measures
        others = (each for each in measures if each.rank == own.rank and each.level != own.level)
        partners = own, max(others, key=measures.__getitem__, default=own)
        even = self._along(
            min((Candidate(each, _SHARES[0], ridge) for each in partners), key=self._search.loss),
            lambda candidate, sign: candidate._replace(ridge=candidate.ridge / 2**sign),
        )
        blends = (even._replace(share=share) for share in _SHARES)
        return self._search.choose([*blends, best])


def _setting(candidate: Candidate) -> Setting:
    assert candidate.setting is not None
    return candidate.setting


def _rank(candidate: Candidate) -> int:
    return _setting(candidate).rank


def _mean_confidence(objective: ClickObjective) -> float:
    return float(1 + objective.standardization.masses[0].sum() / objective.source.size)


def _removing_all(objective: ClickObjective) -> float:
    """P = 0 once the ridge exceeds the spectral norm of the confidences, as this one does."""
    excess, squares = objective.standardization.masses.sum(axis=1)
    return 2 * float(np.sqrt(squares + 2 * excess + objective.source.size))
