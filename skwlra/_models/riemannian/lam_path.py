"""Choosing lam for one rank, by the errors on hidden entries along a path of values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from skwlra._models.riemannian.holdout_fits import FoldErrors, HoldoutFits
from skwlra._models.riemannian.problem import Problem
from skwlra._optim.penalties.base import LARGEST_LAM
from skwlra._optim.start import largest_singular_value
from skwlra._selection.search import N_GROUPS, NEGLIGIBLE, SETTLED, Difference, Search
from skwlra._utils.typing import Array

# A lam this far below the typical one changes a fit by about the root of float64's rounding, and
# so its squared errors by no more than rounding does.
_LEAST_SHARE = 1e-9


@dataclass(frozen=True)
class LamScales:
    """The values of lam at which a problem's fit changes, in the solvers' unit."""

    natural: float  # see `Penalty.natural_lam`
    typical: float  # the same, for an entry of typical rather than mean weight
    # That of the last column to be fitted, over `typical`. The error may dip anywhere above it.
    evenness: float

    @classmethod
    def of(cls, problem: Problem) -> "LamScales":
        solved, measured, rng = problem.solved, problem.measured, np.random.default_rng(0)
        largest = partial(largest_singular_value, solved, problem.solved_offsets, rng)
        natural = solved.penalty_type.natural_lam(solved.mean_weight, largest)
        seen = measured.counts > 0
        weights, sizes = problem.typical_weights[seen], (measured.sizes / measured.scale)[seen]
        weight = float(np.exp(np.average(np.log(weights), weights=measured.counts[seen])))
        # A light column is only fitted once lam is below its weight, and a large one is only
        # predicted from the others once lam is below the squared ratio of their sizes.
        ratio = np.median(sizes[sizes > 0]) / sizes.max() if sizes.any() else 1.0
        evenness = max(float(weights.min() / weight * ratio**2), _LEAST_SHARE**2)
        return cls(natural, natural * weight, evenness)

    @property
    def last_dip(self) -> float:
        return self.typical * self.evenness

    @property
    def end(self) -> float:
        return self.typical * min(_LEAST_SHARE, self.evenness * NEGLIGIBLE / 10)


class LamPath:
    """The errors of one rank at falling values of lam, on some `folds`, and the choice among them.

    A lam has three duties. It should predict the hidden entries best. It should fit the whole
    table nearly as well as any, so that one with few gaps gets nearly its PCA. And above both, it
    must not fill the gaps worse than the offsets alone do.
    """

    def __init__(self, trials: HoldoutFits, folds: list[int], scales: LamScales, rank: int) -> None:
        self._trials, self._scales, self._penalty = (
            trials,
            scales,
            trials.problem.solved.penalty_type,
        )
        self.folds, self._fold_errors = folds, partial(trials.pooled, folds, rank)
        self._rank, self._plain = rank, trials.pooled(folds, rank, LARGEST_LAM)
        self._n_gaps = trials.fills.n_gaps
        self._gap_share = self._n_gaps / (self._n_gaps + trials.problem.solved.source.size)
        # A likelihood, or a penalty that does more than shrink, is meant to denoise the observed
        # cells too. Their error then only matters where one column could own the hidden error.
        denoises = not (self._penalty.only_shrinks and trials.problem.solved.loss.is_squared)
        self._has_one_dip = denoises and scales.evenness > SETTLED
        if self._has_one_dip:
            self._gap_share = 1.0
        self.lams: list[float] = []

    def _overall(self, fold_errors: FoldErrors) -> float:
        """The error to expect over all cells."""
        return (
            self._gap_share * fold_errors.hidden.mean()
            + (1 - self._gap_share) * fold_errors.training
        )

    def _beats_plain(self, fold_errors: FoldErrors) -> bool:
        """Within sampling error: that of the hidden entries, or of a mean over the real gaps."""
        excess = Difference.of(fold_errors.as_weighted - self._plain.as_weighted)
        # A few heavy cells or ruined rows make their own standard error, and so are never clear.
        shares = [fold_errors.capped / self._plain.capped - 1]
        shares += [excess.mean / self._plain.as_weighted.mean()] * excess.is_clear
        return self._n_gaps * max(*shares, 0.0) ** 2 <= 2

    def _fills_safely(self, lam: float, fold_errors: FoldErrors) -> bool:
        """Whether its fills are no larger than its gain on the hidden entries bears out."""
        plain, n_hidden = self._plain, self._trials.n_hidden(self.folds)
        left = fold_errors.capped / plain.capped, fold_errors.hidden.mean() / plain.hidden.mean()
        return not self._trials.fills_too_much(self._rank, lam, 1 - min(left), n_hidden)

    def walk(self, first: float | None, *, is_local: bool = False) -> "LamPath":
        """From `first`, down and then up, for as long as a better lam may lie that way.

        Unless it `is_local`, it looks for further dips.
        """
        scales, step = self._scales, partial(self._penalty.lam_step, natural=self._scales.natural)
        self.lams = [first or self._penalty.first_lam(scales.natural, scales.typical)]
        while self.lams[-1] > scales.end:
            is_near = is_local or not self._may_dip_again()
            if not self._may_gain_below(is_near):
                break
            lam = self.lams[-1] / step(self.lams[-1])
            # Among uneven columns there is far to go, and a local walk fills in what is skipped.
            if not is_near and lam < SETTLED * scales.typical and self._may_dip_below(lam):
                lam /= step(lam)
            self.lams.append(self._trials.same(lam))
        largest = self._penalty.largest_lam(scales.natural, scales.typical)
        while self.lams[0] < largest and self._may_gain_above():
            self.lams.insert(0, self._above(self.lams[0]))
        return self

    def _may_dip_again(self) -> bool:
        """A penalty on all cells may make a hump in the errors, by cancelling the fills of gaps.

        A complete table has only the folds' gaps, and no hump if they are filled about as well as
        the rest is fitted.
        """
        if not (self._has_one_dip and self._penalty.only_shrinks):
            return not self._has_one_dip
        training = self._fold_errors(self.lams[-1]).training
        return bool(self._n_gaps or 2 * training < self.hidden_errors.min())

    def _may_dip_below(self, lam: float) -> bool:
        """Whether the penalty can still buy a component, to cancel the others in a block of gaps.

        That costs at least what the component would gain by fitting noise with its unknowns.
        """
        source, last = self._trials.problem.solved.source, self._fold_errors(self.lams[-1])
        noise = last.training / self._plain.training
        share = noise * sum(source.filled_shape) / source.size
        share = share if self._n_gaps or self._has_one_dip else 1.0
        least = self._trials.least_lam(self._rank, lam, last.hidden.mean())
        return lam > max(self._scales.last_dip * min(share, 1.0), least)

    def _may_gain_below(self, is_local: bool) -> bool:
        """Until one step has markedly lost, or two have gained nothing. One ends a local walk."""
        fold_errors = list(map(self._fold_errors, self.lams))
        if len(fold_errors) < 2 or (not is_local and self._may_dip_below(self.lams[-1])):
            return True
        if self._overall(fold_errors[-1]) < self._overall(fold_errors[-2]) * (1 - SETTLED / 2):
            return True
        hidden = np.array([each.hidden.mean() for each in fold_errors])
        if hidden[-1] > hidden[-2] * (1 + SETTLED):
            return False
        rise = Difference.of(fold_errors[-1].hidden - fold_errors[-2].hidden)
        if self._trials.goes_on and rise.is_clear:  # no poor minimum is to blame
            return False
        recent = 1 if is_local else 2
        earlier = hidden[:-recent].min(initial=np.inf)
        return bool(hidden[-recent:].min() < earlier * (1 - NEGLIGIBLE))

    @property
    def is_settled(self) -> bool:
        """Whether more folds could markedly change neither the error nor the fit's variances."""
        lam = self.best_of_path()
        search: Search[float] = Search([lambda each: self._fold_errors(each).hidden])
        return 2 * lam < SETTLED * self._scales.typical and search.is_settled(lam, self.lams)

    def _may_gain_above(self) -> bool:
        top = self._fold_errors(self.lams[0])
        return not self._beats_plain(top) or self.best_of_path() == self.lams[0]

    def _choose(self, fold_errors: Sequence[FoldErrors]) -> int:
        """Of errors by falling lam: the first that does its duties and ties with the best."""
        overall = np.array(list(map(self._overall, fold_errors)))
        # The fit may lose less as the gaps get fewer, so that the last one makes no cliff.
        fits = overall <= overall.min() * (1 + self._gap_share + min(self._gap_share, SETTLED))
        safe = np.array([self._beats_plain(each) for each in fold_errors])
        if not (fits & safe).any():  # the nearest to fitting, or else the most cautious
            return int(np.where(safe, overall, np.inf).argmin())
        # Unlike a rank, a lam that is too large costs as much as one that is too small. So only
        # negligible differences tie. Nor is a gain that a search would not heed worth the whole
        # fit of the observed cells.
        price = 0.0 if self._has_one_dip else SETTLED
        losses = np.array([each.hidden.mean() + price * each.training for each in fold_errors])
        losses[~(fits & safe)] = np.inf
        # A deviance is mostly noise that no fit removes, so no share of it is negligible.
        tie = NEGLIGIBLE if self._trials.problem.solved.loss.is_squared else 0.0
        tied = np.flatnonzero(losses <= losses.min() * (1 + tie)).tolist()
        # A large column that no lam predicts makes them all tie. The weights still see the rest.
        search: Search[int] = Search([lambda at: fold_errors[at].as_weighted])
        return search.simplest(tied, negligible=SETTLED)

    @property
    def hidden_errors(self) -> Array:
        """That of the offsets alone, and then those along the path."""
        return np.array(
            [each.hidden.mean() for each in (self._plain, *map(self._fold_errors, self.lams))]
        )

    def best_of_path(self) -> float:
        return self.lams[self._choose(list(map(self._fold_errors, self.lams)))]

    def best(self) -> float:
        """The lam that the hidden entries prefer, or else the first above it that is safe."""
        scales = self._scales
        if self._plain.hidden.mean() <= 2 * self._trials.floor:  # there is nothing to fit
            return self._penalty.fallback_lam(scales.natural)
        lam = self.best_of_path()
        between = self._best_near(lam)
        if (raised := self._above_noise(lam)) > max(lam, between):
            lam = between = raised
        if self._fills_safely(between, self._fold_errors(lam)):
            deviance = self._fold_errors(lam).hidden.mean()
            return max(between, self._trials.least_lam(self._rank, between, deviance))
        lam = lam if lam > between else self._above(lam)
        while lam < self._penalty.largest_lam(scales.natural, scales.typical):
            fold_errors = self._fold_errors(lam)
            if self._beats_plain(fold_errors) and self._fills_safely(lam, fold_errors):
                break
            lam = self._above(lam)
        return lam

    def _above_noise(self, lam: float) -> float:
        """No less than a normal prior on the scores needs against the light entries' noise.

        That is, unless the hidden entries clearly object. Where the fit predicts most of that
        scatter, it is no noise: the light entries are those of bright rows.
        """
        problem = self._trials.problem
        if not problem.solved.loss.is_squared:
            return lam
        weights = problem.measured.masses[0] / np.maximum(problem.measured.counts, 1)
        if weights[problem.measured.scaled_sizes.argmax()] < SETTLED * np.median(weights):
            return lam  # that ridge would remove this column, and protect none of the rest
        _, noise, share, variance = problem.light_entries
        found = self._fold_errors(lam)
        left = found.as_weighted.mean()
        size = np.sqrt([variance * problem.objective.source.filled_shape[0]])
        least = min(noise, left) / variance / self._penalty(1.0).ridge(size)[0]
        if least <= lam or 2 * left < share * noise:
            return lam
        largest = self._penalty.largest_lam(self._scales.natural, self._scales.typical)
        while least < largest and not self._beats_plain(self._fold_errors(least)):
            least = self._above(least)
        loss = Difference.of(self._fold_errors(least).hidden - found.hidden)
        return lam if loss.is_clear else float(least)

    def _above(self, lam: float) -> float:
        return self._trials.same(lam * self._penalty.lam_step(lam, self._scales.natural))

    def _best_near(self, lam: float) -> float:
        """The same choice among values between the steps, so that it moves smoothly with the data.

        Errors are interpolated by parabolas in the logarithm of lam.
        """
        at = self.lams.index(lam)
        if not 0 < at < len(self.lams) - 1:
            return self.lams[at]
        near = np.array(self.lams[at - 1 : at + 2])
        between = np.geomspace(near[0], near[2], 25)
        known = [self._fold_errors(lam) for lam in near.tolist()]
        table = np.array([each.numbers for each in known])
        rows = np.maximum(_parabola(np.log(near), np.log(between)) @ table, 0.0)
        others = [self._fold_errors(lam) for lam in self.lams[at + 2 :]]
        choice = self._choose([*map(FoldErrors.of, rows), *others])
        return float(between[min(choice, len(between) - 1)])


def coarse_path(
    trials: HoldoutFits, scales: LamScales, rank: int, first: float | None = None
) -> LamPath:
    """The whole path, on as few folds as have two hidden entries for each group of rows."""
    return LamPath(trials, trials.enough(2 * N_GROUPS), scales, rank).walk(first)


def settled_path(trials: HoldoutFits, scales: LamScales, rank: int) -> LamPath:
    """The part of that near its best lam, on ever more folds."""
    path, most = coarse_path(trials, scales, rank), trials.enough()
    count = len(path.folds)
    path = LamPath(trials, path.folds, scales, rank).walk(path.best_of_path(), is_local=True)
    while count < len(most) and not path.is_settled:
        count *= 2
        path = LamPath(trials, most[:count], scales, rank).walk(path.best_of_path(), is_local=True)
    return path


def _parabola(known: Array, wanted: Array) -> Array:
    """The matrix that takes values at three `known` points to those at the `wanted` ones."""
    known, wanted = ((points - known[1]) / np.ptp(known) for points in (known, wanted))
    return np.vander(wanted, 3) @ np.linalg.inv(np.vander(known, 3))
