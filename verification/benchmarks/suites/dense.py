"""Dense weighted data: the time to what wpca, cmfrec and pymanopt each end at."""

from collections.abc import Iterator

from verification.benchmarks._data import Problem, measurements, spectra
from verification.benchmarks._objective import objective
from verification.benchmarks._options import Options
from verification.benchmarks._peers import cmfrec_als, pymanopt_cg, wpca_empca
from verification.benchmarks._report import Report
from verification.benchmarks._timing import Race, mean_and_least

NEEDS = ("cmfrec", "pymanopt", "wpca")
_NUCLEAR_LAM, _FROBENIUS_LAM = 10.0, 0.01
_COLUMNS = ("Data", "k", "Peer", "Its objective:.7g", "Peer (s)", "Ours (s)", "Passes", "Ratio")


def run(options: Options, report: Report) -> None:
    report.table(_COLUMNS)
    ratios: dict[str, list[float | None]] = {}
    for problem, rank in _problems(options, report):
        for peer, seconds, target, race in _contests(problem, rank, options):
            reached = race.to(target)
            ratio = reached.ratio(seconds)
            ratios.setdefault(peer, []).append(ratio)
            ours = reached.seconds, reached.passes
            report.row(problem.name, rank, peer, target, seconds, *ours, ratio)
    for peer, column in ratios.items():
        report.summary(f"Least ratio to {peer}", mean_and_least(column)[1])


def _problems(options: Options, report: Report) -> Iterator[tuple[Problem, int]]:
    if real := spectra(options, report):
        yield real, 5
    n_rows, n_columns = (200, 60) if options.quick else (20_000, 1000)
    yield measurements(n_rows, n_columns, options.seed), 10


def _contests(
    problem: Problem, rank: int, options: Options
) -> Iterator[tuple[str, float, float, Race]]:
    """Each peer's name, time and objective, with our fits of the problem that it solves."""
    seconds, factors = wpca_empca(problem, options, rank)
    race = Race.of(problem, options, rank, lam=0.0, center="columns")
    yield "wpca EMPCA", seconds, objective(problem, factors), race

    problem = problem.centred()  # the other two fit no offsets
    seconds, factors = cmfrec_als(problem, options, rank, _NUCLEAR_LAM)
    race = Race.of(problem, options, rank, lam=_NUCLEAR_LAM, penalty="nuclear", center=None)
    yield "cmfrec", seconds, objective(problem, factors, _NUCLEAR_LAM, "factors"), race
    yield "cmfrec, rebalanced", seconds, objective(problem, factors, _NUCLEAR_LAM, "nuclear"), race

    seconds, factors = pymanopt_cg(problem, options, rank, _FROBENIUS_LAM)
    race = Race.of(problem, options, rank, lam=_FROBENIUS_LAM, center=None)
    yield "pymanopt CG", seconds, objective(problem, factors, _FROBENIUS_LAM), race
