"""Ratings: the time to the objective that cmfrec reaches in 20 sweeps."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from verification.benchmarks._data import Problem, movielens, ratings
from verification.benchmarks._objective import Penalty, objective
from verification.benchmarks._options import Options
from verification.benchmarks._peers import cmfrec_als
from verification.benchmarks._plot import draw
from verification.benchmarks._report import Report
from verification.benchmarks._timing import Race, fit_ours, mean_and_least, timed

NEEDS = ("cmfrec", "matplotlib")
_LAM = 10.0
_SETTINGS: dict[str, Any] = {"lam": _LAM, "penalty": "nuclear", "center": None}
_SIZES = ((6040, 3706, 10**6), (69878, 10677, 10**7))
_PLOTTED_RANKS, _MOST_PLOTTED_ENTRIES = (16, 64), 10**6
_PLOTTED_SWEEPS, _PLOTTED_PASSES = (2, 5, 10, 20, 40), (1, 2, 3, 5, 8, 12, 18, 25, 50)
_PEER_CURVES: dict[str, Penalty] = {"cmfrec": "factors", "cmfrec, rebalanced": "nuclear"}
_COLUMNS = (
    "Data",
    "k",
    "cmfrec's objective:.6f",
    "cmfrec (s)",
    "Ours (s)",
    "Passes",
    "Ratio",
    "Ratio, rebalanced",
    "Ours at default tol (s)",
    "Its objective:.6f",
)


def run(options: Options, report: Report) -> None:
    report.table(_COLUMNS)
    points: list[dict[str, Any]] = []
    for problem in _problems(options, report):
        ratios = []
        for rank in (10, 16) if options.quick else (10, 16, 32, 64):
            race = Race.of(problem, options, rank, **_SETTINGS)
            ratios.append(_compare(problem, rank, race, options, report))
            if rank in _PLOTTED_RANKS and problem.X.nnz <= _MOST_PLOTTED_ENTRIES:
                points += _curves(problem, rank, race, options)
        for suffix, column in zip(("", ", rebalanced"), zip(*ratios, strict=True), strict=True):
            mean, least = mean_and_least(column)
            report.summary(f"{problem.name}, geometric mean ratio{suffix}", mean)
            report.summary(f"{problem.name}, least ratio{suffix}", least)
    report.record(points)
    draw(points, options.output / "objective-against-time.png")


def _problems(options: Options, report: Report) -> Iterator[Problem]:
    if real := movielens(options, report):
        yield real
    for size in ((500, 300, 20_000),) if options.quick else _SIZES:
        yield ratings(size, options.seed)


def _compare(
    problem: Problem, rank: int, race: Race, options: Options, report: Report
) -> tuple[float | None, float | None]:
    peer_seconds, factors = cmfrec_als(problem, options, rank, _LAM)
    target = objective(problem, factors, _LAM, "factors")
    reached = race.to(target)
    # The same matrix from cmfrec has a lower objective once its two factors are balanced.
    rebalanced = race.to(objective(problem, factors, _LAM, "nuclear"))
    ratios = reached.ratio(peer_seconds), rebalanced.ratio(peer_seconds)
    seconds, model = timed(partial(fit_ours, problem, options, rank, **_SETTINGS))
    peer, default = (target, peer_seconds), (seconds, race.measure(model))
    report.row(problem.name, rank, *peer, reached.seconds, reached.passes, *ratios, *default)
    return ratios


def _curves(problem: Problem, rank: int, race: Race, options: Options) -> list[dict[str, Any]]:
    fits = []
    for passes in _PLOTTED_PASSES[:: 3 if options.quick else 1]:
        fits.append(("skwlra", passes, race.seconds(passes), race.value(passes)))
    for sweeps in _PLOTTED_SWEEPS[: 2 if options.quick else None]:
        seconds, factors = cmfrec_als(problem, options, rank, _LAM, sweeps)
        for library, penalty in _PEER_CURVES.items():
            fits.append((library, sweeps, seconds, objective(problem, factors, _LAM, penalty)))
    keys = ("library", "iterations", "seconds", "objective")
    return [{"data": problem.name, "k": rank, **dict(zip(keys, fit, strict=True))} for fit in fits]
