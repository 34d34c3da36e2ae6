"""The least rank that explains a given share of the variance."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from skwlra._models.riemannian.factors import SolvedFactors
from skwlra._utils.warn import warn_caller

# What rounding may leave of a share of one.
_ROUNDING = 1e-9


class _HasFactors(Protocol):
    @property
    def factors(self) -> SolvedFactors: ...


Fit = TypeVar("Fit", bound=_HasFactors)


def _explained(fit: _HasFactors) -> np.ndarray:
    return np.cumsum(fit.factors.explained_variance_ratio, dtype=np.float64) + _ROUNDING


def least_rank_fit(fit_rank: Callable[[int], Fit], share: float, most: int, *, nested: bool) -> Fit:
    """The fit of the least rank up to `most` whose ratios sum to more than `share`.

    Fits are `nested` if each is the leading part of the next, as those of an SVD are. With gaps or
    weights they are not, so the rank is doubled until it suffices, and then bisected.
    """
    if nested:
        whole = fit_rank(most)
        reached = _explained(whole) > share
        rank = int(reached.argmax()) + 1  # 1 where there is no variance to explain
        return whole if rank == most else fit_rank(rank)
    too_few, rank, best = 0, 1, fit_rank(1)
    while _explained(best)[-1] <= share and best.factors.offsets_only_loss > 0:
        larger = fit_rank(min(2 * rank, most)) if rank < most else best
        if _explained(larger)[-1] <= _explained(best)[-1]:
            warn_caller(
                f"No rank explains the share n_components={share:g} of the variance, since the "
                f"penalty holds the fit back. Rank {rank} explains the most, "
                f"{_explained(best)[-1]:.3g}, and is used. Ask for less, or set a lower lam.",
                UserWarning,
            )
            return best
        too_few, rank, best = rank, min(2 * rank, most), larger
    while rank - too_few > 1:
        middle = (too_few + rank) // 2
        smaller = fit_rank(middle)
        if _explained(smaller)[-1] > share:
            rank, best = middle, smaller
        else:
            too_few = middle
    return best
