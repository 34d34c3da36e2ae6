"""Dask: two worker processes beside two threads, the bytes they move, and a fit from disk."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import sparse

from skwlra import RiemannianWLRA
from skwlra._optim.solvers.progress import Progress
from verification._ratings import generate_ratings
from verification.benchmarks._child import collect
from verification.benchmarks._data import count_label
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks.suites.scale import peak_megabytes

NEEDS = ("distributed", "psutil", "zarr")
_BLOCKS, _PASSES, _TIMED_PASSES = 16, 15, 5
_DISK_COLUMNS, _DISK_BLOCK_ROWS = 500, 8000
_CAP_BYTES = 10**9


def run(options: Options, report: Report) -> None:
    _on_workers(options, report)
    if sys.platform == "linux":
        _from_disk(options, report)
    else:
        report.skip("the fit from disk: only Linux enforces its memory cap")


def _usual_step(totals: Any) -> float:
    """The last passes are each one evaluation on all rows."""
    return float(np.median(np.diff(totals)[-_TIMED_PASSES:]))


def _per_pass(model: RiemannianWLRA) -> float:
    return _usual_step(model.history_["seconds"])


@contextmanager
def _watch_loopback() -> Iterator[list[int]]:
    """The bytes that have crossed the loopback interface, at the end of each pass."""
    import psutil

    sent: list[int] = []
    record = Progress.record

    def watched(*arguments: Any) -> None:
        counters = psutil.net_io_counters(pernic=True)
        sent.append(
            sum(each.bytes_sent for name, each in counters.items() if name.startswith("lo"))
        )
        record(*arguments)

    with patch.object(Progress, "record", watched):
        yield sent


def _on_workers(options: Options, report: Report) -> None:
    import dask
    import dask.array as da
    from distributed import Client

    size, rank = ((5000, 400, 200_000), 8) if options.quick else ((480_189, 17_770, 10**8), 32)
    X = generate_ratings(*size, seed=options.seed)
    model = RiemannianWLRA(rank, lam=10.0, penalty="nuclear", center="both", tol=1e-12, n_jobs=2)
    model.set_params(max_iter=_PASSES, random_state=options.seed).fit(X)
    in_memory, objective = _per_pass(model), model.objective_
    with TemporaryDirectory() as folder:
        blocks, edges = [], np.linspace(0, size[0], _BLOCKS + 1).astype(int)
        for index in range(_BLOCKS):
            file, block = Path(folder, f"{index}.npz"), X[edges[index] : edges[index + 1]]
            sparse.save_npz(file, block, compressed=False)
            loaded = dask.delayed(sparse.load_npz)(file)
            blocks.append(da.from_delayed(loaded, block.shape, meta=block[:0, :0]))
        del X
        lazy = da.concatenate(blocks)
        with (
            Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None),
            _watch_loopback() as sent,
        ):
            model.fit(lazy)
    passes_of = ("A pass on two threads (s)", "On two workers (s)", "Ratio")
    report.table(
        ("Entries", "Blocks", *passes_of, "Objectives differ by:.0e", "Moved in a pass (MB)")
    )
    times = in_memory, _per_pass(model), _per_pass(model) / in_memory
    gap, megabytes = abs(model.objective_ / objective - 1), _usual_step(sent) / 1e6
    report.row(count_label(size[2]), _BLOCKS, *times, gap, megabytes)


def _from_disk(options: Options, report: Report) -> None:
    import zarr

    block_bytes = 8 * _DISK_COLUMNS * _DISK_BLOCK_ROWS
    n_blocks = 2 if options.quick else -(-4 * _CAP_BYTES // block_bytes)
    rng, block = np.random.default_rng(options.seed), (_DISK_BLOCK_ROWS, _DISK_COLUMNS)
    components = rng.standard_normal((5, _DISK_COLUMNS))
    with TemporaryDirectory() as folder:
        shape = n_blocks * _DISK_BLOCK_ROWS, _DISK_COLUMNS
        stored = zarr.create_array(folder, shape=shape, chunks=block, dtype="f8", compressors=None)
        for start in range(0, shape[0], _DISK_BLOCK_ROWS):
            rows = rng.normal(rng.standard_normal((_DISK_BLOCK_ROWS, 5)) @ components, 0.5)
            rows[rng.random(block) < 0.5] = np.nan
            stored[start : start + _DISK_BLOCK_ROWS] = rows
        [fit] = collect(fit_under_cap, folder, options.seed)
    report.table(("On disk (MB)", "Cap (MB)", "Peak (MB)", "Passes", "Fit (s)", "RMS residual"))
    report.row(n_blocks * block_bytes / 1e6, _CAP_BYTES / 1e6, *fit)


def fit_under_cap(folder: str, seed: int) -> Iterator[list[Any]]:
    import resource

    import dask.array as da

    resource.setrlimit(resource.RLIMIT_DATA, (_CAP_BYTES, _CAP_BYTES))
    X, started = da.from_zarr(folder), time.perf_counter()
    model = RiemannianWLRA(5, lam=1e-6, batch_size=len(X), n_jobs=2, random_state=seed).fit(X)
    yield [peak_megabytes(), model.n_iter_, time.perf_counter() - started, model.objective_**0.5]
