"""Choosing the rank and lam together, with a path of lam for each rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rankdata

from skwlra._models.riemannian.holdout_fits import HoldoutFits
from skwlra._models.riemannian.lam_path import LamPath, LamScales, coarse_path
from skwlra._selection.search import NEGLIGIBLE, Search
from skwlra._utils.typing import Array

# About equal steps in the logarithm.
LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# A bound on the cost of the leap, since a trial costs the square of its rank.
_FARTHEST_LEAP = 32
# Below this, errors all tie. It is the squared bias that a start's last stage leaves in exact data.
_EXACT = 1e-10


@dataclass(frozen=True)
class RankAndLam:
    rank: int
    lam: float | None  # None leaves it to the estimator's fallback
    index: int
    results: dict[str, Any]

    def with_lams(self, converted: Callable[[float], float]) -> "RankAndLam":
        params = [each | {"lam": converted(each["lam"])} for each in self.results["params"]]
        lams = np.array([each["lam"] for each in params], dtype=np.float64)
        results = self.results | {"params": params, "param_lam": lams}
        return RankAndLam(self.rank, self.lam and converted(self.lam), self.index, results)


class RankSearch:
    """Every candidate meets the `folds`, and ranks that are hard to tell apart meet the others.

    `lams` are the user's, or None. With `unpenalised`, the last fit takes lam = 0.
    """

    def __init__(
        self, trials: HoldoutFits, folds: list[int], lams: list[float] | None, *, unpenalised: bool
    ) -> None:
        self._trials, self._folds, self._lams = trials, folds, lams
        self._scales, self._unpenalised = LamScales.of(trials.problem), unpenalised
        # By rank: each lam that was tried, as the solvers' and the user's, and the best of them.
        self._tried: dict[int, tuple[dict[float, float], float]] = {}
        self._search: Search[int] = Search(partial(self._losses, at) for at in trials.numbers())
        while len(self._search.folds) < len(folds):
            self._search.add_fold()

    def _losses(self, fold: int, rank: int) -> Array:
        if rank not in self._tried:
            self._tried[rank] = self._try(rank)
        losses = self._trials.fold_errors(fold, rank, self._tried[rank][1]).hidden
        return losses if losses.mean() > _EXACT else np.full_like(losses, _EXACT)

    def _try(self, rank: int) -> tuple[dict[float, float], float]:
        problem, pooled = self._trials.problem, partial(self._trials.pooled, self._folds, rank)
        if self._lams is not None:
            lams = {problem.solvers_lam(lam): lam for lam in sorted(self._lams, reverse=True)}
            return lams, min(lams, key=lambda lam: pooled(lam).hidden.mean())
        below = [other for other in self._tried if other < rank]
        first = self._tried[max(below)][1] if below else None
        coarse = coarse_path(self._trials, self._scales, rank, first).best_of_path()
        path = LamPath(self._trials, self._folds, self._scales, rank).walk(coarse, is_local=True)
        best = path.best()
        values = sorted({*path.lams, best, *[0.0] * self._unpenalised}, reverse=True)
        return {lam: float(lam * problem.lam_unit) for lam in values}, best

    def _simplest(self, tolerance: float = 1.0) -> int:
        return self._search.simplest(sorted(self._tried), tolerance, negligible=NEGLIGIBLE)

    def try_ranks(self, ranks: list[int]) -> None:
        for rank in ranks:
            self._search.loss(rank)

    def climb(self, most: int) -> None:
        """Try ever larger ranks until two in a row gain nothing, then close in on the best.

        Columns that are related in small groups may only be predicted once each group has its own
        components, so the error can dip again in the upper half of the ranks. One leap tries that.
        """
        ladder = [rank for rank in LADDER if rank < most] + [most]
        last, leap = self._ascend(ladder), min(2 * most // 3 + 1, _FARTHEST_LEAP)
        if leap > max(last, most / 2) and self._promises(leap, last):
            self._ascend([leap, *(rank for rank in ladder if rank > leap)])
        while True:
            best, ranks = self._simplest(), sorted(self._tried)
            at = ranks.index(best)
            widest = max((other - best for other in ranks[max(at - 1, 0) : at + 2]), key=abs)
            if abs(widest) <= 1:
                return
            self.try_ranks([best + widest // 2])

    def _ascend(self, ladder: list[int]) -> int:
        """The rank at which two that were tried lie above the best, or else the last."""
        for rank in ladder:
            self.try_ranks([rank])
            # Gains that are each within a standard error may add up to a clear one.
            best = self._simplest(tolerance=0.0)
            if sum(other > best for other in self._tried) >= 2:
                break
        return rank

    def _promises(self, rank: int, below: int) -> bool:
        """Whether one fit of that rank, at the lam of one `below`, beats it on the same fold."""
        errors = partial(self._trials.fold_errors, self._folds[0], lam=self._tried[below][1])
        return bool(errors(rank).hidden.mean() < errors(below).hidden.mean())

    def _break_tie(self, rank: int, others: Iterator[Array]) -> int:
        """Among larger ranks that surely fill the gaps as well, the best on the `others` folds.

        Rows that keep few entries cannot show a weak component, though the full ones have it.
        """
        search = self._search
        tied = [
            each
            for each in sorted(self._tried)
            if each >= rank
            and search.simplest([each, rank], negligible=NEGLIGIBLE) == each
            and search.is_settled(each, [rank])
        ]
        if len(tied) == 1:
            return rank
        trials = replace(self._trials, unused=others, known={})
        if not (folds := trials.enough()):
            return rank
        on_others: Search[int] = Search(
            [lambda each: trials.pooled(folds, each, self._tried[each][1]).hidden]
        )
        return on_others.simplest(tied, negligible=NEGLIGIBLE)

    def choice(self, others: Iterator[Array]) -> RankAndLam:
        """`others` are folds of another shape, which only break ties."""
        ranks, trials = sorted(self._tried), self._trials
        rank = self._break_tie(self._search.choose(ranks, negligible=NEGLIGIBLE), others)
        keys = [(each, lam) for each in ranks for lam in self._tried[each][0]]
        fold_errors = [[trials.fold_errors(fold, *key) for fold in self._folds] for key in keys]
        errors = np.array(
            [[(g.as_weighted.mean(), g.hidden.mean()) for g in row] for row in fold_errors]
        )
        scores = -errors * trials.problem.solved.standardization.unit**2
        candidates = [(each, self._tried[each][0][lam]) for each, lam in keys]
        results = tabulate(candidates, scores[:, :, 0], scores[:, :, 1].mean(axis=1))
        index = keys.index((rank, 0.0 if self._unpenalised else self._tried[rank][1]))
        return RankAndLam(*candidates[index], index, results)


def tabulate(candidates: list[tuple[int, float]], scores: Array, balanced: Array) -> dict[str, Any]:
    """`cv_results_`, with the keys of scikit-learn's searches."""
    means = scores.sum(axis=1) / max(scores.shape[1], 1)
    # Scores are squares already, and squaring them again could overflow.
    unit = np.abs(scores).max(initial=0.0) or 1.0
    return {
        "params": [{"n_components": rank, "lam": lam} for rank, lam in candidates],
        "param_n_components": np.array([rank for rank, _ in candidates], dtype=np.int64),
        "param_lam": np.array([lam for _, lam in candidates], dtype=np.float64),
        **{f"split{index}_test_score": column.copy() for index, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": unit * (scores / unit).std(axis=1),
        "rank_test_score": rankdata(-means, method="min").astype(np.int64),
        "mean_balanced_score": balanced,
    }
