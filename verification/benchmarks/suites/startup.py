"""Waiting: for the first fit in a new process, and for Ctrl-C to stop a long one."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from skwlra import RiemannianWLRA
from verification._ratings import generate_ratings
from verification.benchmarks._child import start
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import timed

NEEDS = ()
_IMPORT = "import numpy as np; from skwlra import RiemannianWLRA"
_FIRST_FIT = """
rng = np.random.default_rng({seed})
X = rng.normal(size=(100, 3)) @ rng.normal(size=(3, 20)) + rng.normal(0, 0.1, (100, 20))
X[rng.random(X.shape) < 0.2] = np.nan
RiemannianWLRA(3, n_jobs={threads}, random_state={seed}).fit(X)
"""
# Spread out, so that signals land in input handling, the start and the passes.
_DELAYS = (0.05, 0.3, 1.0, 3.0, 8.0)


def run(options: Options, report: Report) -> None:
    report.table(("Event", "Seconds"))
    first_fit = _IMPORT + _FIRST_FIT.format(seed=options.seed, threads=options.threads)
    with TemporaryDirectory() as cache:
        for label, code, budget in (
            ("First fit, cold cache", first_fit, 0),
            ("First fit, warm cache", first_fit, 5),
            ("The import alone", _IMPORT, 5),
        ):
            seconds = _time_process(code, cache, 0 if options.quick else budget)
            report.row(label, seconds)
            if code == first_fit:
                report.summary(f"{label} (s)", seconds)
    if sys.platform == "win32":
        report.skip("Ctrl-C: Windows cannot send SIGINT to one process")
    else:
        _time_interrupts(options, report)


def _time_process(code: str, cache: str, budget: float) -> float:
    command, env = [sys.executable, "-c", code], {**os.environ, "NUMBA_CACHE_DIR": cache}
    return timed(lambda: subprocess.run(command, env=env, check=True), budget)[0]


def _time_interrupts(options: Options, report: Report) -> None:
    size = (2000, 500, 100_000) if options.quick else (69_878, 10_677, 10**7)
    waits = []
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
