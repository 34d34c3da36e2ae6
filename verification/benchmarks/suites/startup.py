"""Waiting: for a first fit, for one served row, and for Ctrl-C to stop a long fit."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.impute import KNNImputer

from skwlra import RiemannianWLRA, WLRAImputer
from verification._ratings import generate_ratings
from verification.benchmarks._child import start
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import timed

NEEDS = ()
_ESTIMATORS = (
    "RiemannianWLRA",
    "RiemannianWLRACV",
    "BayesianWLRA",
    "WLRAImputer",
    "ImplicitWLRA",
    "WeightedNMF",
)
# The first is small enough to need no kernels, and the second is not.
_SMALL, _LARGER = (100, 8), (100, 20)
# It prints the seconds of the import, of the first fit, and of the same fit again.
_FITS = """
from time import perf_counter
times = [perf_counter()]
import numpy as np, skwlra
times.append(perf_counter())
rng, (m, n) = np.random.default_rng({seed}), {shape}
X = 3 * rng.random((m, 3)) @ rng.random((3, n)) + 0.3 * rng.random((m, n))
X[rng.random(X.shape) < 0.2] = np.nan
weights = rng.uniform(0.5, 2, X.shape) if {weighted} else None
for _ in range(2):
    skwlra.{name}(random_state={seed}).fit_transform(X, weights=weights)
    times.append(perf_counter())
print(*np.diff(times))
"""
_TRAINING_ROWS, _SERVED_ROWS, _WIDTHS = 1000, 40, (8, 30)
# Spread out, so that signals land in input handling, the start and the passes.
_DELAYS = (0.05, 0.3, 1.0, 3.0, 8.0)


def run(options: Options, report: Report) -> None:
    _time_first_fits(options, report)
    _time_served_rows(options, report)
    if sys.platform == "win32":
        report.skip("Ctrl-C: Windows cannot send SIGINT to one process")
    else:
        _time_interrupts(options, report)


def _time_first_fits(options: Options, report: Report) -> None:
    columns = "Import (s)", "First fit (s)", "Second fit (s)", "First fit / import"
    report.table(("Estimator", "Table", "Weights", "Cache", *columns))

    def measure(name: str, shape: tuple[int, int], weighted: bool, cache: str) -> float:
        state = "warm" if os.listdir(cache) else "empty"
        code = _FITS.format(name=name, shape=shape, weighted=weighted, seed=options.seed)
        env = {**os.environ, "NUMBA_CACHE_DIR": cache}
        seconds = [
            *map(float, subprocess.check_output([sys.executable, "-c", code], env=env).split())
        ]
        ratio = seconds[1] / seconds[0]
        report.row(name, f"{shape[0]}×{shape[1]}", weighted, state, *seconds, ratio)
        return ratio

    for name in _ESTIMATORS[: 1 if options.quick else None]:
        ratios = []
        for weighted in (False, True):
            with TemporaryDirectory() as cache:
                ratios.append(measure(name, _SMALL, weighted, cache))
        report.summary(f"{name}, cold first fit / import", max(ratios))
    with TemporaryDirectory() as cache:
        for _ in range(2):
            measure(_ESTIMATORS[0], _LARGER, False, cache)


def _time_served_rows(options: Options, report: Report) -> None:
    """The median over rows, each of which is filled by itself."""
    report.table(("Table", "Columns", "KNNImputer (ms)", "WLRAImputer (ms)", "Ours over KNN"))
    rng, height = np.random.default_rng(options.seed), 100 if options.quick else _TRAINING_ROWS
    for width in _WIDTHS[: 1 if options.quick else None]:
        signal = rng.normal(size=(height + _SERVED_ROWS, 3)) @ rng.normal(size=(3, width))
        tables = {
            "Normal": rng.normal(signal, 0.5),
            "Skewed": rng.lognormal(signal / 2, 0.25),
            "Yes and no": 1.0 * (rng.logistic(signal, 0.5) > 0),
        }
        for name, X in tables.items():
            X[rng.random(X.shape) < 0.2] = np.nan
            X[height:, 0], times = np.nan, []
            for imputer in (KNNImputer(), WLRAImputer(random_state=options.seed)):
                fill = imputer.fit(X[:height]).transform
                times += [
                    1e3 * np.median([timed(partial(fill, row))[0] for row in X[height:, None]])
                ]
            report.row(name, width, *times, times[1] / times[0])


def _time_interrupts(options: Options, report: Report) -> None:
    size = (2000, 500, 100_000) if options.quick else (69_878, 10_677, 10**7)
    waits = []
    report.table(("Event", "Seconds"))
    with start(fit_until_interrupted, size, options.threads, options.seed) as (child, messages):
        for delay in _DELAYS[: 2 if options.quick else None]:
            next(messages)
            time.sleep(delay)
            sent = time.perf_counter()
            child.send_signal(signal.SIGINT)
            next(messages)
            waits.append(time.perf_counter() - sent)
            report.row(f"Ctrl-C, {delay:g} s into a fit", waits[-1])
    report.summary("Longest wait after Ctrl-C (s)", max(waits))


def fit_until_interrupted(size: list[int], threads: int, seed: int) -> Iterator[str]:
    # A shell's background jobs inherit an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    n_rows, n_columns, n_entries = size
    X = generate_ratings(n_rows, n_columns, n_entries, seed=seed)
    model = RiemannianWLRA(64, penalty="nuclear", center="both", n_jobs=threads, random_state=seed)
    model.fit(generate_ratings(500, 400, 20_000))
    parent = os.getppid()
    while os.getppid() == parent:  # an orphan would go on for ever
        yield "fitting"
        try:
            while os.getppid() == parent:
                model.fit(X)
        except KeyboardInterrupt:
            yield "interrupted"
