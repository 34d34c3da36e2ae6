"""`WeightedNMF` gains from profiles that are known, and from detection limits."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from skwlra import WeightedNMF
from verification._claim import Claim, Context, Finding
from verification._literal import Array
from verification.claims.estimators._findings import worst_case

_ROWS, _COLUMNS, _RANK, _GIVEN = 150, 20, 5, 2
# In standard deviations of χ². Values at their bounds fit nothing, which adds about one.
# A right model then exceeds it in about one table of a thousand.
_MOST_EXCESS = 4.0


def _error_bars(signal: Array) -> Array:
    return 0.05 + 0.05 * signal


def _tables(context: Context, name: str, rank: int) -> Iterator[tuple[Array, Array, Array]]:
    """Profiles, measurements and their error bars."""
    rng = context.rng(name)
    for _ in range(context.count(10, 24)):
        profiles = rng.exponential(size=(rank, _COLUMNS)) * (rng.random((rank, _COLUMNS)) < 0.7)
        signal = rng.exponential(size=(_ROWS, rank)) @ profiles
        sigma = _error_bars(signal)
        yield profiles, rng.normal(signal, sigma), sigma


def _angle(found: Array, planted: Array) -> float:
    """The mean one between paired profiles."""
    found, planted = (
        each / np.linalg.norm(each, axis=1, keepdims=True) for each in (found, planted)
    )
    angles = np.arccos(np.minimum(found @ planted.T, 1.0))
    return float(angles[linear_sum_assignment(angles)].mean())


def _compared(angles: Array) -> Finding:
    """Each table's angle with some knowledge, and without it."""
    given, without = np.degrees(angles).T
    detail = (
        f"The mean angle is {given.mean():.2f}°, against {without.mean():.2f}°. It is smaller in "
        f"{np.sum(given < without)} of {len(given)} tables."
    )
    return Finding("ratio of the angles", float(given.mean() / without.mean()), "<=", 1.0, detail)


def _given(profiles: Array, X: Array, sigma: Array) -> WeightedNMF:
    known = np.where(np.arange(_RANK)[:, None] < _GIVEN, profiles, np.nan)
    return WeightedNMF(_RANK, lam=0, random_state=0).fit(
        X, weights=sigma**-2, known_components=known
    )


def _others(context: Context) -> Finding:
    """A fit without them may offer any three of its five profiles."""
    angles = []
    for profiles, X, sigma in _tables(context, "nmf-known-others", _RANK):
        blind = WeightedNMF(_RANK, lam=0, random_state=0).fit(X, weights=sigma**-2).components_
        found = _given(profiles, X, sigma).components_[_GIVEN:]
        angles.append([_angle(each, profiles[_GIVEN:]) for each in (found, blind)])
    return _compared(np.array(angles))


def _chi2(context: Context) -> Finding:
    cases = []
    expected = _ROWS * (_COLUMNS - _RANK) - (_RANK - _GIVEN) * _COLUMNS
    for table, (profiles, X, sigma) in enumerate(_tables(context, "nmf-known-chi2", _RANK)):
        model = _given(profiles, X, sigma)
        fitted = model.embedding_ @ np.vstack([profiles[:_GIVEN], model.components_[_GIVEN:]])
        excess = np.sum(((X - fitted) / sigma) ** 2) - expected
        cases.append((excess / np.sqrt(2 * expected), {"table": table}))
    return worst_case("excess of χ², in standard deviations", cases, _MOST_EXCESS)


def _limits(context: Context) -> Finding:
    """The signal in the marked cells need not be found better, as docs/limits.md says."""
    angles = []
    for profiles, X, sigma in _tables(context, "nmf-limits", 3):
        limits, model = np.quantile(X, 0.3, axis=0), WeightedNMF(3, lam=0, n_init=2, random_state=0)
        below = limits > X
        bars = np.where(below, _error_bars(limits.clip(0)), sigma)
        wide = np.where(below, np.maximum(5 / 6 * limits, bars), sigma)
        for values, own, mask in ((limits, bars, below), (limits / 2, wide, None)):
            model.fit(np.where(below, values, X), weights=own**-2, below=mask)
            angles.append(_angle(model.components_, profiles))
    return _compared(np.reshape(angles, (-1, 2)))


CLAIMS: list[Claim] = [
    Claim(
        "nmf-known-others",
        "WeightedNMF",
        "With two of five planted profiles given, the other three come closer to the truth, on "
        "average over the tables.",
        "simulation",
        "observed",
        _others,
    ),
    Claim(
        "nmf-known-chi2",
        "WeightedNMF",
        "With those two given, χ² is no more than its expected value allows.",
        "simulation",
        "observed",
        _chi2,
    ),
    Claim(
        "nmf-limits",
        "WeightedNMF",
        "With 30% of each column below a limit, the profiles come closer to the truth, on average, "
        "than by substituting half the limit with an error bar of five sixths of it.",
        "simulation",
        "observed",
        _limits,
    ),
]
