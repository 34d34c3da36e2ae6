"""`check_fit` on default fits of the real data, and on four kinds of faulty model."""

import copy
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.datasets import load_digits

from skwlra import RiemannianWLRA
from verification._fit_check.examination import examine
from verification._fit_check.reading import Fit
from verification._fit_check.report import Report as Verdict
from verification.benchmarks._data import Problem, load
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import fit_ours, timed

NEEDS = ("pymanopt",)
_PLAIN = ("bfi", "housevotes84", "jester5k", "ozone_la", "proteomics_ubilength")
_TRACKS = ("lrmf_dino", "lrmf_dino_trimmed", "lrmf_face", "lrmf_giraffe")
_WEIGHTED = ("mortality_fr_male", "pmf_baltimore", "pmf_stlouis", "sdss_qso_restframe")
_RANKS = (2, 5)
_GAINS = ("stationarity", "curvature", "trust regions")
_FAULTS = ("Two passes", "Perturbed", "Other weights", "Saddle")
# The angle by which a component is turned, and the spread of the logarithms of other weights.
_ANGLE, _WEIGHT_SPREAD = 0.1, 0.5
# The saddle needs a complete matrix, of which this many rows and columns are kept.
_CORNER = 300


def _problems(options: Options, report: Report) -> Iterator[Problem]:
    if options.quick:
        X = load_digits().data[:100, 16:32]
        X[np.random.default_rng(options.seed).random(X.shape) < 0.3] = np.nan
        yield Problem("digits", X)
        return
    for name in (*_PLAIN, *_TRACKS, *_WEIGHTED):
        if arrays := load(name, ("X", "W") if name in _WEIGHTED else ("X",), options, report):
            yield Problem(name, *arrays)
    if arrays := load("ml100k", ("row", "col", "value", "shape"), options, report):
        rows, columns, values, shape = arrays
        yield Problem("ml100k", csr_array((values, (rows, columns)), shape=tuple(shape)))


def _with_components(model: RiemannianWLRA, components: Any, problem: Problem) -> RiemannianWLRA:
    """A copy with this span, and with the scores, singular values and objective that go with it."""
    model, dtype = copy.deepcopy(model), model.components_.dtype
    model.components_ = np.linalg.qr(components.T).Q.T.astype(dtype)
    scores = model.transform(problem.X, weights=problem.W).astype(np.float64)
    _, values, rotation = np.linalg.svd(scores, full_matrices=False)
    model.components_ = (rotation @ model.components_).astype(dtype)
    model.embedding_, model.singular_values_ = (
        (scores @ rotation.T).astype(dtype),
        values.astype(dtype),
    )
    fit = Fit.read(model, problem.X, problem.W)
    model.objective_ = fit.per_entry(fit.objective.value(fit.factors))
    return model


def _stopped(model: RiemannianWLRA, problem: Problem, options: Options) -> Verdict:
    """At a given `lam`. A search for one ends so near the optimum that two passes may converge."""
    early = fit_ours(problem, options, model.n_components_, lam=model.lam_, max_iter=2)
    return examine(early, problem.X, problem.W)


def _perturbed(model: RiemannianWLRA, problem: Problem, rng: np.random.Generator) -> Verdict:
    components = model.components_.astype(np.float64)
    direction = rng.standard_normal((components.shape[1],))
    direction -= components @ direction @ components
    components[0] += _ANGLE * direction / np.linalg.norm(direction)
    return examine(_with_components(model, components, problem), problem.X, problem.W)


def _reweighted(model: RiemannianWLRA, problem: Problem, rng: np.random.Generator) -> Verdict:
    factors = rng.lognormal(0, _WEIGHT_SPREAD, problem.X.shape)
    return examine(model, problem.X, factors if problem.W is None else factors * problem.W)


def _saddle(problem: Problem, rank: int, options: Options) -> Verdict:
    """PCA with its last component swapped for the next, which is the mildest saddle."""
    X = problem.X[:_CORNER, :_CORNER]
    X = X.toarray() if issparse(X) else np.where(np.isnan(X), np.nanmean(X), X)
    complete, axes = Problem(problem.name, X), np.linalg.svd(X - X.mean(axis=0)).Vh
    model = fit_ours(complete, options, rank)
    return examine(_with_components(model, axes[[*range(rank - 1), rank]], complete), X)


def run(options: Options, report: Report) -> None:
    rng, counts = np.random.default_rng(options.seed), Counter[str]()
    heads = ("Data", "k", "Converged", "Passes", "Stationarity:.1e", "Curvature:.1e")
    report.table((*heads, "Trust regions:.1e", "Seconds", *(f"{name} fails" for name in _FAULTS)))
    for problem in _problems(options, report):
        for rank in _RANKS:
            model = fit_ours(problem, options, rank)
            seconds, verdict = timed(partial(examine, model, problem.X, problem.W), budget=0)
            faulty = (
                _stopped(model, problem, options),
                _perturbed(model, problem, rng),
                _reweighted(model, problem, rng),
                _saddle(problem, rank, options),
            )
            caught, converged = [not each for each in faulty], bool(model.converged_)
            gains = (verdict.checks[name].found for name in _GAINS)
            report.row(problem.name, rank, converged, bool(verdict), *gains, seconds, *caught)
            counts.update(all=1, converged=converged, passed=converged and bool(verdict))
            counts.update(name for name, fails in zip(_FAULTS, caught, strict=True) if fails)
    report.summary("Converged fits that pass", f"{counts['passed']} of {counts['converged']}")
    for name in _FAULTS:
        report.summary(f"{name}, models that fail", f"{counts[name]} of {counts['all']}")
