"""What ten times the rows, the columns, the entries or the rank costs each estimator."""

import tracemalloc
from functools import partial
from typing import Any

import numpy as np

from skwlra import (
    BayesianWLRA,
    ImplicitWLRA,
    RiemannianWLRA,
    RiemannianWLRACV,
    WeightedNMF,
    WLRAImputer,
)
from skwlra._utils.typing import Array
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import timed

NEEDS = ()

_RANK = 5
# Rows, columns and the share that is observed, before and after.
_CASES = {
    "Rows": ((20_000, 30, 0.8), (200_000, 30, 0.8)),
    "Columns": ((100, 2000, 0.8), (100, 20_000, 0.8)),
    "Entries": ((3000, 1000, 0.05), (3000, 1000, 0.5)),
}
_QUICK_CASES = {"Rows": ((100, 12, 0.8), (1000, 12, 0.8))}


def planted_table(n_rows: int, n_columns: int, observed: float, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    X = rng.normal(rng.normal(size=(n_rows, _RANK)) @ rng.normal(size=(_RANK, n_columns)), 0.5)
    X[rng.random(X.shape) > observed] = np.nan
    return X


def planted_sources(n_rows: int, n_columns: int, observed: float, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    signal = rng.exponential(size=(n_rows, _RANK)) @ rng.exponential(size=(_RANK, n_columns))
    X = np.maximum(rng.normal(signal, 0.5), 0)
    X[rng.random(X.shape) > observed] = np.nan
    return X


def planted_clicks(n_rows: int, n_columns: int, observed: float, seed: int) -> Array:
    """A one in each positive entry of the planted table."""
    return 1.0 * (planted_table(n_rows, n_columns, observed, seed) > 0)


def _cost(model: Any, X: Array) -> tuple[float, float]:
    """The seconds of `fit_transform`, and the megabytes that it allocates at its peak."""
    tracemalloc.start()
    try:
        model.fit_transform(X)  # the warm-up too
        peak = tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
    return timed(partial(model.fit_transform, X), budget=1)[0], peak


def run(options: Options, report: Report) -> None:
    common: dict[str, Any] = {"n_jobs": options.threads, "random_state": options.seed}
    models = (
        (RiemannianWLRA(_RANK, **common), planted_table),
        (RiemannianWLRACV(**common), planted_table),
        (BayesianWLRA(**common), planted_table),
        (WLRAImputer(BayesianWLRA(**common), random_state=options.seed), planted_table),
        (WeightedNMF(_RANK, **common), planted_sources),
        (ImplicitWLRA(**common), planted_clicks),
    )
    heads = ("Seconds before", "Seconds after", "Time grows", "MB after", "Memory grows")
    report.table(("Estimator", "Ten times the", *heads))
    cases = _QUICK_CASES if options.quick else _CASES
    for model, planted in models:
        model.fit(planted(100, 12, 0.8, options.seed))
        for name, sizes in cases.items():
            before, after = (_cost(model, planted(*size, options.seed)) for size in sizes)
            growths = after[0] / before[0], after[1], after[1] / before[1]
            report.row(type(model).__name__, name.lower(), before[0], after[0], *growths)

    report.table(("Rank fitted to data of rank 5", "Seconds", "Passes", "Converged"))
    X = planted_table(*((60, 50) if options.quick else (3000, 300)), 0.5, options.seed)
    for rank in (_RANK, 10 * _RANK):
        seconds, model = timed(partial(RiemannianWLRA(rank, **common).fit, X), budget=1)
        report.row(rank, seconds, model.n_iter_, bool(model.converged_))
