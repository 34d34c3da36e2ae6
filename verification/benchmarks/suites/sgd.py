"""What the SGD is worth: the default beside its polish alone, ALS and the paper's schedule."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from skwlra import deterministic_sgd
from skwlra._backend.regression import Regression
from skwlra._data.input import read_entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block
from skwlra._data.transposition import transposed_source
from skwlra._optim.offsets import Offsets
from skwlra._optim.spectral import leading_subspace
from skwlra._utils.threads import use_threads
from verification.benchmarks._data import Problem
from verification.benchmarks._objective import Factors, objective
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import fit_ours, timed

NEEDS = ()
_RANK, _LAM, _OBSERVED, _NOISE = 10, 0.003, 0.3, 0.5
# Rows, and the power of its number by which a component is weaker than the first.
_CASES = ((2000, 0), (2000, 1), (500_000, 1), (2_000_000, 0))
_TARGETS = (1e-2, 1e-4)
# From 30 passes on, a small fit would begin with an annealed start.
_MOST_PASSES, _ENTRYWISE_PASSES, _MOST_ENTRYWISE_ROWS = 29, 2, 500_000
_COLUMNS = ("Rows", "Spectrum", "Method", "Reads to 1%", "Seconds to 1%")
_COLUMNS_OF_LAST = ("Reads to 0.01%", "Seconds to 0.01%")


def _planted(n_rows: int, decay: int, seed: int) -> Problem:
    rng, X = np.random.default_rng(seed), np.empty((n_rows, 100))
    loadings = rng.standard_normal((_RANK, 100)) / np.arange(1, _RANK + 1)[:, None] ** decay
    for part in np.array_split(X, -(-n_rows // 10_000)):
        part[:] = rng.normal(rng.standard_normal((len(part), _RANK)) @ loadings, _NOISE)
        part[rng.random(part.shape) > _OBSERVED] = np.nan
    return Problem("falling" if decay else "flat", X)


def _counted(fit: Callable[[], Any], n_entries: int) -> tuple[float, float, Any]:
    """The entries that row solves and power steps read, over all entries, then the seconds."""
    reads = []

    def counting(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(regression: Regression, block: Block, *arguments: Any, **options: Any) -> Any:
            reads.append(block.lengths.sum())
            return method(regression, block, *arguments, **options)

        return call

    def once() -> Any:
        reads.clear()
        return fit()

    with ExitStack() as stack:
        for name in ("solve", "inexact_sums", "power_step"):
            stack.enter_context(patch.object(Regression, name, counting(getattr(Regression, name))))
        seconds, result = timed(once)
    return float(sum(reads) / n_entries), seconds, result


def _als(problem: Problem, options: Options, sweeps: int) -> Iterator[Factors]:
    """Alternating least squares on skwlra's own kernels, from its spectral start."""
    with use_threads(options.threads) as threads:
        rows = source_of(read_entries(problem.X), threads)
        plain = [make_scaling(0.0, 1.0, np.ones(size)) for size in rows.shape[::-1]]
        columns = transposed_source(rows, plain[0], rows.dtype)
        rng, ridge = np.random.default_rng(options.seed), np.full(_RANK, _LAM)
        factor = leading_subspace(rows, plain[0], Offsets(False), _RANK, rng)[0]
        for _ in range(sweeps):
            for side, scaling in zip((rows, columns), plain, strict=True):
                # With one factor orthonormal, the penalty is a ridge on the other.
                basis = factor @ np.linalg.inv(np.linalg.cholesky(factor.T @ factor)).T
                factor = side.stack(_RANK, Regression.of(scaling, basis, ridge, side.dtype).solve)
            yield Factors(basis, factor)


def _ours(problem: Problem, options: Options, passes: int, **settings: Any) -> Any:
    settings = {"lam": _LAM, "center": None, "max_iter": passes, "tol": 1e-8} | settings
    return fit_ours(problem, options, _RANK, **settings)


def _first_within(values: Iterator[float], least: float) -> list[int | None]:
    """The passes that each of the targets takes."""
    seen = []
    for value in values:
        seen.append(value / least - 1)
        if seen[-1] <= min(_TARGETS):
            break
    return [next((at + 1 for at, gap in enumerate(seen) if gap <= t), None) for t in _TARGETS]


def _compare(problem: Problem, options: Options, report: Report) -> float:
    """Return the least objective."""
    n_rows, n_entries = len(problem.X), len(problem.cells[0])
    default = partial(_ours, problem, options)
    polish = partial(default, batch_size=n_rows)

    def als(sweeps: int) -> None:
        for _ in _als(problem, options, sweeps):
            pass

    def value(factors: Factors) -> float:
        return objective(problem, factors, _LAM)

    least = value(Factors.of(default(300, tol=1e-6)))
    methods: dict[str, tuple[Callable[[int], Any], Iterator[float]]] = {
        "Default": (default, (default(n).objective_ for n in range(1, _MOST_PASSES))),
        "Polish alone": (polish, iter(polish(_MOST_PASSES, tol=1e-6).history_["objective"])),
        "ALS": (als, map(value, _als(problem, options, _MOST_PASSES))),
    }
    for name, (fit, values) in methods.items():
        costs: list[Any] = []
        for passes in _first_within(values, least):
            costs += _counted(partial(fit, passes), n_entries)[:2] if passes else (None, None)
        report.row(n_rows, problem.name, name, *costs)
    return least


def _deterministic(problem: Problem, options: Options, least: float) -> tuple[float, ...]:
    """Its excess over the optimum at its start and at its end, and its seconds."""
    n_entries = len(problem.cells[0])
    run = partial(deterministic_sgd, problem.X, None, _RANK, _LAM / n_entries)
    seconds, result = timed(
        lambda: run(n_steps=_ENTRYWISE_PASSES * n_entries, random_state=options.seed)
    )
    return *map(float, result.history["objective"][[0, -1]] / least - 1), seconds


def run(options: Options, report: Report) -> None:
    report.table((*_COLUMNS, *_COLUMNS_OF_LAST))
    entrywise = []
    for n_rows, decay in ((300, 0),) if options.quick else _CASES:
        problem = _planted(n_rows, decay, options.seed)
        least = _compare(problem, options, report)
        if n_rows <= _MOST_ENTRYWISE_ROWS and not decay:
            entrywise.append((n_rows, *_deterministic(problem, options, least)))
    report.table(("Rows", "Above the optimum at first:.1%", "After two passes:.1%", "Seconds"))
    for row in entrywise:
        report.row(*row)
