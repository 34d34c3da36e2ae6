"""Small problems of every ordinary kind, with their truth, for judging the defaults."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra import RiemannianWLRA
from skwlra._utils.typing import Array

FACTORS = ("gaussian", "skewed", "smooth")
UNITS = ("one", "one", "mixed", "one large")
WEIGHTS = ("none", "none", "cells", "rows", "columns", "relative", "counts", "trusted cells")
GAPS = ("none", "one", "random", "random", "runs", "banded", "uneven", "corner")
GRID = (0.0, *np.logspace(-6, 1, 15))


@dataclass(frozen=True)
class Drawn:
    X: Array
    weights: Array | None
    truth: Array
    rank: int  # the one to fit, which need not be the truth's
    kind: dict[str, str]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_signal(kind: str, shape: tuple[int, int], rank: int, rng: np.random.Generator) -> Array:
    left, right = (rng.normal(size=(side, rank)) for side in shape)
    if kind == "skewed":
        left, right = np.exp(0.8 * left), np.abs(right)
    elif kind == "smooth":
        right = np.cos(np.outer(np.linspace(0, np.pi, shape[1]), np.arange(rank)) + right[0] / 4)
    signal = (left * rng.choice([1.0, 0.7, 0.3]) ** np.arange(rank)) @ right.T
    return signal / signal.std()


def draw_error_bars(kind: str, signal: Array, rng: np.random.Generator) -> Array:
    (m, n), level = signal.shape, log_uniform(rng, 0.02, 0.7)
    if kind == "relative":
        return min(level, 0.2) * np.abs(signal) + 1e-6
    if kind == "counts":  # as for the logarithm of a count
        return level * np.exp(-np.clip(signal, -3, 3))
    spread = {"cells": (m, n), "rows": (m, 1), "columns": (1, n)}.get(kind)
    factors = 1.0 if spread is None else rng.lognormal(0, rng.uniform(0.5, 2), spread)
    return np.full((m, n), level) * factors


def draw_gaps(kind: str, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    (m, n), share = shape, rng.uniform(0.05, 0.6)
    rows, columns = np.arange(m)[:, None] / m, np.arange(n) / n
    first = rng.uniform(0, 1 - share, (m, 1))
    return {
        "none": np.zeros(shape, bool),
        "one": np.arange(m * n).reshape(shape) == rng.integers(m * n),
        "random": rng.random(shape) < share,
        "runs": (first <= columns) & (columns < first + share),
        "banded": np.abs(rows - columns) > 1 - np.sqrt(share),
        "uneven": rng.random(shape) < rng.beta(1, 1 / share - 1, (m, 1)) * 0.9,
        "corner": (rows < np.sqrt(share)) & (columns < np.sqrt(share)),
    }[kind]


def draw_problem(seed: int) -> Drawn:
    """A planted matrix whose shape, units, error bars and gaps all follow from the seed."""
    rng = np.random.default_rng(seed)
    choices = {"factors": FACTORS, "units": UNITS, "weights": WEIGHTS, "gaps": GAPS}
    kind = {name: str(rng.choice(values)) for name, values in choices.items()}
    m, n = round(log_uniform(rng, 25, 500)), round(log_uniform(rng, 8, 60))
    shape = (n, m) if rng.random() < 0.2 else (m, n)
    rank = int(rng.integers(1, min(6, min(shape) // 3) + 1))
    signal = draw_signal(kind["factors"], shape, rank, rng)
    sigma = draw_error_bars(kind["weights"], signal, rng)
    units = rng.lognormal(0, 2, shape[1]) if kind["units"] == "mixed" else np.ones(shape[1])
    units[rng.integers(shape[1])] *= 1000 if kind["units"] == "one large" else 1
    truth, sigma = (signal + rng.normal(0, 2, shape[1])) * units, sigma * units
    X, weights = rng.normal(truth, sigma), None if kind["weights"] == "none" else sigma**-2
    if weights is not None and kind["weights"] == "trusted cells":
        weights.flat[rng.choice(X.size, rng.integers(1, 6))] *= 1e6
    X[draw_gaps(kind["gaps"], shape, rng)] = np.nan
    return Drawn(X, weights, truth, max(1, rank + int(rng.choice([0, 0, 0, -1, 2]))), kind)


def true_error(problem: Drawn, model: Any) -> float:
    """The RMS distance from the truth, over all cells, of a model that is fitted here."""
    scores = model.fit_transform(problem.X, weights=problem.weights)
    return float(np.sqrt(np.mean((model.inverse_transform(scores) - problem.truth) ** 2)))


def compare_with_grid(problem: Drawn, grid: tuple[float, ...] = GRID) -> tuple[float, bool]:
    """The default's true error over the least of a grid of `lam`, and whether it warned."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        error = true_error(problem, RiemannianWLRA(problem.rank, random_state=0))
    with warnings.catch_warnings(action="ignore"):
        models = (RiemannianWLRA(problem.rank, lam=lam, random_state=0) for lam in grid)
        return error / min(true_error(problem, model) for model in models), bool(caught)
