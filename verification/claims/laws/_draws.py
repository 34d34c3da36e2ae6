"""Problems of many kinds, each of which follows from its seed."""

from dataclasses import replace

import numpy as np

from verification._drawn import draw_error_bars, draw_gaps, draw_signal, log_uniform
from verification._literal import Array
from verification.claims.laws._problem import Problem, Rows

# A value that is listed twice is drawn twice as often.
KINDS = {
    "shape": ("tiny",) * 12 + ("tall",) * 36 + ("wide",) * 15 + ("large",),
    "signal": ("gaussian", "gaussian", "skewed", "smooth", "field", "levels", "none"),
    "margin": ("none",) * 5 + ("skewed", "many zeros", "ratings"),
    "units": ("none", "none", "mixed", "one large"),
    "offsets": ("none", "near", "near", "far"),
    "weights": ("none",) * 4 + ("cells", "rows", "columns", "by value", "trusted cells"),
    "gaps": (
        *("random", "random", "sparse", "uneven", "runs", "banded", "corner", "patches"),
        *("forms", "dropout"),
    ),
    "lines": ("none", "none", "none", "short"),
    "holes": ("in the fit",) * 5 + ("after the fit",),
}
_NEW_ROWS = 60
# Size thresholds are round numbers, so sizes are drawn just above those.
_LEVELS = (3, 9, 33, 65, 101, 129)
_ROUND = np.union1d(np.outer([1, 2, 2.5, 3, 4, 5, 8], 10 ** np.arange(7)), 2 ** np.arange(21))


def round_number_below(count: int) -> int:
    return int(_ROUND[count > _ROUND].max(initial=0))


def draw(seed: int, estimator: str) -> Problem:
    """Estimators get the same problem, as far as it suits them."""
    rng = np.random.default_rng([seed, 1])
    kind = {name: str(rng.choice(values)) for name, values in KINDS.items()}
    if estimator == "ImplicitWLRA":
        return _clicks({name: kind[name] for name in ("shape", "signal", "holes")}, rng)
    _reconcile(kind, estimator)
    m, n = _shape(kind["shape"], rng)
    rank = int(rng.integers(1, min(6, min(m, n) // 3) + 1))
    signal, labels = _signal(kind["signal"], (m + _NEW_ROWS, n), rank, rng)
    values, weights, spread = _measure(kind, signal, estimator == "WeightedNMF", rng)
    seen = ~np.vstack([_gaps(kind["gaps"], part, rng) for part in (values[:m], values[m:])])
    if kind["holes"] == "after the fit":
        seen[:m] = True
    elif kind["lines"] == "short":
        _shorten(seen[:m], rng)
        _shorten(seen[:m].T, rng)
    rows = Rows(values, seen, weights)
    if labels is not None and estimator == "WLRAImputer":
        rows = replace(rows, labels=labels, labelled=rng.random(len(labels)) > 0.15)
    rank += int(rng.choice([0, 0, 0, -1, 2])) + (estimator == "WeightedNMF")  # it has no offsets
    problem = Problem(rows.take(slice(m)), rows.take(slice(m, None)), spread, rank, kind)
    problem = problem if kind["shape"] == "tiny" else _cut_to_round_size(problem, rng)
    return replace(problem, rank=int(np.clip(rank, 1, min(problem.train.values.shape) - 1)))


def _reconcile(kind: dict[str, str], estimator: str) -> None:
    """Drop the combinations that make no sense."""
    if kind["gaps"] == "dropout":
        if estimator == "BayesianWLRA":  # the one that can be told of it
            kind.update(margin="none", units="none", lines="none", holes="in the fit")
        else:
            kind.update(gaps="random")
    if kind["gaps"] == "sparse" and kind["shape"] == "tiny":
        kind.update(gaps="random")
    if kind["holes"] == "after the fit":
        kind.update(lines="none")
    if kind["margin"] != "none":
        relative = kind["margin"] == "skewed" and kind["weights"] != "none"
        kind.update(offsets="none", weights="relative" if relative else "none")
    if kind["margin"] == "ratings":
        kind.update(units="none")
    if kind["signal"] == "levels":
        kind.update(weights="none")


def _shape(kind: str, rng: np.random.Generator) -> tuple[int, int]:
    sides = {
        "tiny": ((10, 25), (4, 8)),
        "tall": ((30, 600), (5, 40)),
        "wide": ((10, 50), (50, 300)),
        "large": ((600, 3000), (60, 250)),
    }[kind]
    m, n = (round(log_uniform(rng, *side)) for side in sides)
    return m, n


def _signal(
    kind: str, shape: tuple[int, int], rank: int, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    """Values of about unit variance, and the rows' levels if they have any."""
    m, n = shape
    if kind == "none":
        return np.zeros(shape), None
    if kind == "field":  # of full rank, and alike in neighbouring columns
        walk = rng.normal(size=shape).cumsum(axis=1) / np.sqrt(n) + rng.normal(0, 0.7, (m, 1))
        return walk, None
    if kind != "levels":
        return draw_signal(kind, shape, rank, rng), None
    count = rng.choice([count for count in _LEVELS if 4 * count <= m][-3:])
    labels = rng.permutation(m) % count
    signal = draw_signal("gaussian", (count, n), rank, rng)[labels]
    return signal + 0.3 * draw_signal("gaussian", shape, 1, rng), labels


def _measure(
    kind: dict[str, str], signal: Array, nonnegative: bool, rng: np.random.Generator
) -> tuple[Array, Array | None, Array]:
    """Noisy values, their weights 1/σ², and the columns' spread."""
    n = signal.shape[1]
    sigma = draw_error_bars(kind["weights"].replace("relative", "none"), signal, rng)
    if kind["weights"] == "by value":
        sigma = sigma * np.exp(-np.clip(signal, -3, 3))
    elif kind["weights"] == "trusted cells":
        sigma.flat[rng.choice(sigma.size, rng.integers(1, 6))] /= 1000
    noise = rng.normal(size=signal.shape)
    values, usual = signal + sigma * noise, signal + np.median(sigma, axis=0) * noise
    if kind["margin"] == "skewed":
        power = rng.uniform(0.5, 1.5)
        values = usual = np.exp(power * np.clip(values, -4, 4))
        sigma = power * sigma * np.exp(power * np.clip(signal, -4, 4))
    elif kind["margin"] == "many zeros":
        values = usual = np.maximum(values - np.quantile(values, rng.uniform(0.5, 0.85), axis=0), 0)
    elif kind["margin"] == "ratings":
        values = usual = np.clip(np.round(3.5 + values + rng.normal(0, 0.4, values.shape)), 1, 5)
    offsets = rng.normal(0, 2, n) * (kind["offsets"] != "none")
    offsets += log_uniform(rng, 1e2, 1e6) * (kind["offsets"] == "far")
    if nonnegative and kind["margin"] == "none":
        offsets = np.abs(offsets) - usual.min(axis=0)
    units = np.exp(rng.normal(0, 2, (n,))) if kind["units"] == "mixed" else np.ones(n)
    units[rng.integers(n)] *= 1000 if kind["units"] == "one large" else 1
    weights = None if kind["weights"] == "none" else (sigma * units) ** -2
    spread = usual.std(axis=0)
    return (values + offsets) * units, weights, np.where(spread > 0, spread, 1) * units


def _gaps(kind: str, values: Array, rng: np.random.Generator) -> Array:
    m, n = values.shape
    if kind == "sparse":  # a few entries in each line of the shorter side
        gaps = rng.random((m, n)) > min(rng.uniform(3, 8) / min(m, n), 0.5)
    elif kind == "patches":  # the columns are the pixels of an image
        side = np.ceil(np.sqrt(n))
        pixels = (np.arange(n) // side + 1j * (np.arange(n) % side)) / side
        gaps = np.abs(pixels - rng.choice(pixels, (m, 1))) < rng.uniform(0.25, 0.45)
    elif kind == "forms":  # two questionnaires, which share a few questions
        shared = rng.integers(1, max(n // 5, 1) + 1)
        first, columns = (n - shared) // 2, np.arange(n)
        gaps = np.where(np.arange(m)[:, None] < m // 2, columns < first, columns >= first + shared)
    elif kind == "dropout":  # faint values are lost
        blurred = values + rng.logistic(0, 0.25 * values.std(), (m, n))
        gaps = blurred < np.quantile(blurred, rng.uniform(0.1, 0.35))
    elif kind == "banded" and rng.random() < 0.5:  # narrow, as for spectra at many redshifts
        distance = np.abs(np.linspace(0, 1, m)[:, None] - np.linspace(0, 1, n))
        gaps = distance > max(rng.uniform(0.07, 0.25), 1.5 / min(m, n))
    else:
        gaps = draw_gaps(kind, (m, n), rng)
    return gaps if gaps.sum() >= 8 else gaps | (rng.random((m, n)) < 0.25)


def _shorten(seen: Array, rng: np.random.Generator) -> None:
    """Leave a tenth of the rows with at most three entries."""
    for row in rng.choice(len(seen), max(len(seen) // 10, 1), replace=False):
        seen[row, rng.permutation(np.flatnonzero(seen[row]))[rng.integers(4) :]] = False


def _cut_to_round_size(problem: Problem, rng: np.random.Generator) -> Problem:
    """Drop lines of the longer side, until one fewer would cross a round number of entries."""
    seen = problem.train.seen
    is_tall = seen.shape[0] >= seen.shape[1]
    counts = seen.sum(axis=int(is_tall))
    order = rng.permutation(len(counts))
    last = np.searchsorted(counts[order].cumsum(), round_number_below(seen.sum()), side="right")
    kept = np.sort(order[: last + 1])
    if is_tall:
        return replace(problem, train=problem.train.take(kept))
    return problem.with_columns(kept)


def _clicks(kind: dict[str, str], rng: np.random.Generator) -> Problem:
    """Counts, in which a gap is a click that is still to come."""
    m, n = _shape(kind["shape"], rng)
    m, n = 2 * m, n + 15
    tastes, _ = _signal(kind["signal"], (m + _NEW_ROWS, n), int(rng.integers(1, 7)), rng)
    appeal = rng.uniform(0.5, 2) * np.clip(tastes, -3, 3) + rng.normal(0, rng.uniform(0.2, 1.5), n)
    shares = np.exp(appeal) / np.exp(appeal).sum(axis=1, keepdims=True)
    activity = log_uniform(rng, 3, n / 3) * rng.lognormal(0, rng.uniform(0, 1), (len(shares), 1))
    counts = rng.poisson(activity * shares).astype(float)
    kind["counts"] = str(rng.choice(["ones", "poisson", "steep"]))
    if kind["counts"] != "poisson":
        steep = np.ceil(rng.lognormal(0, 2, counts.shape))
        counts = (counts > 0) * (steep if kind["counts"] == "steep" else 1.0)
    seen = (counts > 0) & (rng.random(counts.shape) > 0.25)
    rows = Rows(counts, seen)
    return Problem(rows.take(slice(m)), rows.take(slice(m, None)), np.ones(n), 0, kind)
