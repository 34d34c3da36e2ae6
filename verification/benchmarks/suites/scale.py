"""Ratings of the Netflix Prize's size: memory, growth, threads and the cost of lam="auto"."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skwlra import RiemannianWLRA
from verification._ratings import generate_ratings
from verification.benchmarks._child import collect
from verification.benchmarks._data import Problem, count_label
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import fit_ours, timed

NEEDS = ()
_SIZES = ((48_019, 17_770, 10**7), (480_189, 17_770, 10**8))
_QUICK_SIZES = ((500, 400, 20_000), (5000, 400, 200_000))
_PARTS = ("data", "indices", "indptr")
_PASSES = 15
_COLUMNS = (
    "Entries",
    "Threads",
    "Fit (s)",
    "Passes",
    "One pass (s)",
    "Input + factors (MB)",
    "Peak (MB)",
    "Peak before loading (MB)",
    "Peak / (input + factors)",
)


def run(options: Options, report: Report) -> None:
    sizes, rank = (_QUICK_SIZES, 8) if options.quick else (_SIZES, 32)
    report.table(_COLUMNS)
    fits = {}
    for size in sizes:
        with TemporaryDirectory() as folder:
            collect(save_ratings, folder, size, options.seed)
            for threads in (1, 2):
                [fit] = collect(measure_fit, folder, size[:2], rank, threads, options.seed)
                fits[size, threads] = fit
                needed = fit["input"] + fit["factors"]
                times = fit["seconds"], fit["passes"], fit["pass"]
                memory = needed, fit["peak"], fit["baseline"], fit["peak"] / needed
                report.row(count_label(size[2]), threads, *times, *memory)
    small, one, two = fits[sizes[0], 1], fits[sizes[1], 1], fits[sizes[1], 2]
    peak = max(one["peak"], two["peak"])
    report.summary("Peak / (input + factors)", peak / (one["input"] + one["factors"]))
    report.summary("Growth of a pass for 10 times the entries", one["pass"] / small["pass"])
    report.summary("Two threads against one, a pass", one["pass"] / two["pass"])
    report.summary("Two threads against one, the whole fit", one["seconds"] / two["seconds"])
    _cost_of_auto(sizes[0], rank, options, report)


def save_ratings(folder: str, size: list[int], seed: int) -> Iterator[None]:
    n_rows, n_columns, n_entries = size
    X = generate_ratings(n_rows, n_columns, n_entries, seed=seed)
    for part in _PARTS:
        np.save(Path(folder, f"{part}.npy"), getattr(X, part))
    yield None


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    # On Linux, getrusage would include the peak of the parent process.
    for line in status.read_text().splitlines() if status.exists() else ():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024 / 1e6
    import resource  # Windows has none

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure_fit(
    folder: str, shape: list[int], rank: int, threads: int, seed: int
) -> Iterator[dict[str, Any]]:
    model = RiemannianWLRA(rank, lam=10.0, penalty="nuclear", center="both", tol=1e-12)
    model.set_params(max_iter=_PASSES, n_jobs=threads, random_state=seed)
    model.fit(generate_ratings(500, 400, 20_000))
    baseline = peak_megabytes()
    parts = tuple(np.load(Path(folder, f"{part}.npy")) for part in _PARTS)
    X = csr_array(parts, shape=tuple(shape))
    seconds, _ = timed(lambda: model.fit(X), budget=0)
    # The last passes are each one evaluation on all rows, at any size.
    passes = np.diff(model.history_["seconds"], prepend=0)[-5:]
    yield {
        "seconds": seconds,
        "passes": int(model.n_iter_),
        "pass": float(np.median(passes)),
        "input": sum(part.nbytes for part in parts) / 1e6,
        "factors": (model.embedding_.nbytes + model.components_.nbytes) / 1e6,
        "peak": peak_megabytes(),
        "baseline": baseline,
    }


def _cost_of_auto(size: tuple[int, int, int], rank: int, options: Options, report: Report) -> None:
    report.table(("Entries", "Penalty", "Chosen lam", 'lam="auto" (s)', "Fixed lam (s)", "Ratio"))
    problem = Problem("ratings", generate_ratings(*size, seed=options.seed))
    tiny = Problem("warm-up", generate_ratings(500, 400, 20_000))
    ratios = []
    for penalty in ("frobenius", "nuclear"):
        fit = partial(fit_ours, options=options, rank=rank, penalty=penalty, center="both")
        fit(tiny)
        auto, model = timed(partial(fit, problem))
        fixed, _ = timed(partial(fit, problem, lam=model.lam_))
        ratios.append(auto / fixed)
        report.row(count_label(size[2]), penalty, float(model.lam_), auto, fixed, ratios[-1])
    report.summary('Greatest cost of lam="auto", in fits at a fixed lam', max(ratios))
