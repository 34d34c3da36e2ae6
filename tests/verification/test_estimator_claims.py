"""A fault in the estimators makes the matching claim about them fail."""

from dataclasses import replace

import numpy as np
import pytest

from skwlra._backend.cells import standardized
from skwlra._backend.clusters import Clusters
from skwlra._backend.gaussians import Gaussians
from skwlra._backend.linked_regression import LinkedRegression
from skwlra._backend.nonnegative import solve_nonnegative
from skwlra._backend.regression import Regression
from skwlra._backend.uncertain_regression import UncertainRegression
from skwlra._data import standardization
from skwlra._data.opening import source_of
from skwlra._models.bayes import sweep
from skwlra._models.bayes.data import prepare
from skwlra._models.bayes.likelihood import limits
from skwlra._models.bayes.likelihood.answers import Answers
from skwlra._models.bayes.likelihood.counts import Counts
from skwlra._models.bayes.likelihood.tails import Tails
from skwlra._models.bayes.noise import column_noise
from skwlra._models.bayes.posterior import Posterior
from skwlra._models.bayes.prior import fit_prior
from skwlra._models.bayes.score_errors import score_errors
from skwlra._models.bayes.side.features import Features
from skwlra._models.bayes.summary import posterior_of
from skwlra._models.implicit.confidence import Confidence
from skwlra._models.nmf.known import knowledge_of
from skwlra._models.nmf.limit_scale import has_marks
from skwlra._models.riemannian import adaptive
from skwlra._models.riemannian.batches import EqualBatches, GrowingBatches
from skwlra._optim.linked import LinkedOffsets
from skwlra._optim.losses import Huber, Poisson, Student
from skwlra._optim.manifolds import Stiefel
from skwlra._optim.metric import Metric
from skwlra._optim.objective import Objective
from skwlra._optim.offsets import Offsets, fit_offsets
from skwlra._optim.penalties import Frobenius, Nuclear
from skwlra._optim.solvers import gauss_newton, lbfgs
from skwlra._optim.solvers.progress import Progress
from skwlra._optim.transposed import transposed
from skwlra._prediction.loadings import Loadings
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._prediction.score_errors import ScoreErrors
from skwlra._selection.resampling import Resampling
from tests.verification.planting import Plant, cases, planted, times
from verification._claim import Context
from verification._selection import select
from verification.claims import CLAIMS as ALL_CLAIMS
from verification.claims import estimators

CLAIMS = {claim.name: claim for claim in estimators.CLAIMS}


def half_of_own_term(f, self, at, loss_gradient):
    return (f(self, at, loss_gradient) + loss_gradient * getattr(self, "fits_columns", True)) / 2


def field_times(name, factor):
    """The change that scales one field of a result."""

    def change(f, *args, **options):
        result = f(*args, **options)
        scaled = {name: factor * getattr(result, name)}
        return result._replace(**scaled) if isinstance(result, tuple) else replace(result, **scaled)

    return change


def shrunk_offsets(f, objective):
    result = f(objective)
    return replace(result, offsets=replace(result.offsets, row_ridge=0.01))


def half_of_value(f, *args):
    value, singular_values = f(*args)
    return value / 2, singular_values


def entries_left_in(f, problem, entries, design):
    means = problem.solve(source_of(entries)).lines.means
    predictions = problem.predict(means[entries.row_indices()], entries.indices)
    return standardized(entries, problem.scaling)[0] - predictions, f(problem, entries, design)[1]


def uncapped(f, posterior, *args, **options):
    return f(replace(posterior, weight_caps=np.inf * posterior.weight_caps), *args, **options)


def certain_columns(f, data, state, *rest):
    return f(data, replace(state, columns=certain(state.columns)), *rest)


def certain(lines):
    return Gaussians(lines.means, 0 * lines.covariances)


def weights_ignored(f, posterior, columns, weights):
    return f(posterior, columns, None) * (1 if weights is None else np.isfinite(weights))


def without_column_ridge(f, *args):
    offsets, *others = f(*args)
    return replace(offsets, column_ridge=0.0), *others


def lopsided(f, metric, point, gradient, **options):
    result = f(metric, point, gradient, **options)
    result.V[:, 0] += 0.01 * result.V[:, 1]
    return result


def blind_to_a_component(f, metric, point, gradient, **options):
    mask = np.arange(point.rank + 1) > 0
    result = f(metric, point, replace(gradient, stacked=gradient.stacked * mask), **options)
    return replace(result, stacked=result.stacked * mask)


def solved_times(factor):
    return lambda f, *args, **options: factor * f(*args, **options)


def stops_early(f, progress, *args, **options):
    f(progress, *args, **options)
    progress.converged |= progress.n_iter >= 5


def slightly_long(f, manifold, moved, excluded):
    f(manifold, moved, excluded)
    moved *= 1 + 1e-8


def nothing(f, *args):
    return None


GRADIENTS = "estimator-gradient-tall estimator-gradient-wide"
BOUNDS = "bayesian-bound-sweeps bayesian-bound-reported"
INTERVALS = "bayesian-coverage-entries bayesian-coverage-rows"

# Name → the fault, and the claims that must each fail.
FAULTS = {
    "nuclear gradient is halved": (Plant(Nuclear.gradient, times(0.5)), GRADIENTS),
    "its penalty term is halved": (Plant(Nuclear.gradient, half_of_own_term), GRADIENTS),
    "frobenius gradient is halved": (Plant(Frobenius.gradient, times(0.5)), GRADIENTS),
    "frobenius gradient is not projected": (
        Plant(Frobenius.gradient, lambda f, penalty, V, loss_gradient: loss_gradient),
        GRADIENTS,
    ),
    # The transposed objective solves for its offsets, and so has no gradient in them.
    "offsets' gradient is halved": (Plant(Offsets.gradient, times(0.5)), "estimator-gradient-tall"),
    "its shrinkage term is halved": (
        Plant(Offsets.gradient, half_of_own_term),
        "estimator-gradient-tall",
    ),
    "transposed offsets are shrunk": (Plant(transposed, shrunk_offsets), "estimator-gradient-wide"),
    "scales are not the spreads": (
        Plant(standardization._column_scales, times(1.01)),
        GRADIENTS,
    ),
    "objective_ has half the nuclear norm": (
        Plant(Nuclear.conclude, half_of_value),
        "estimator-objective",
    ),
    "objective_ has half the shrinkage": (
        Plant(Offsets.penalty, times(0.5)),
        "estimator-objective",
    ),
    "objective_ is over all cells": (
        Plant(Objective.reported_value, lambda f, self, value: f(self, value) * self.density),
        "estimator-objective",
    ),
    "score's errors are too small": (
        Plant(Regression.left_out, field_times("errors", 0.999)),
        "estimator-score",
    ),
    # `transform` shares this one, so only the literal formula can show it.
    "new rows have twice the weight": (
        Plant(RidgeModel.regression, lambda f, self, unit, dtype: f(self, 2 * unit, dtype)),
        "estimator-score",
    ),
    "rows have twice their ridge": (
        Plant(Objective.regression, lambda f, self, at: f(replace(self, lam=2 * self.lam), at)),
        "guarantee-rows",
    ),
    "column offsets have no ridge": (Plant(fit_offsets, without_column_ridge), "guarantee-rows"),
    "a rise passes for rounding": (
        Plant(Objective.noise, lambda f, self, value: 1e6 * value),
        "guarantee-descent guarantee-confined",
    ),
    "V is not quite orthonormal": (Plant(Stiefel.restore, slightly_long), "guarantee-confined"),
    "metric is not symmetric": (Plant(Metric.solve, lopsided), "guarantee-metric"),
    "metric is singular": (Plant(Metric.solve, blind_to_a_component), "guarantee-metric"),
    "metric is above its ceiling": (Plant(Metric.solve, solved_times(1e-3)), "guarantee-metric"),
    "metric is below its floor": (Plant(Metric.solve, solved_times(1e7)), "guarantee-metric"),
    "batches do not grow": (Plant(EqualBatches.end_pass, nothing), "guarantee-batches"),
    "chosen batches shrink again": (
        Plant(GrowingBatches.observe, lambda f, self, _: setattr(self, "rows", 1500)),
        "guarantee-batches",
    ),
    "SGD does not hand over": (
        Plant(
            adaptive.adaptive, lambda f, *args, **named: f(*args, **named | {"hand_over": False})
        ),
        "guarantee-batches",
    ),
    "metric is never frozen": (
        Plant(adaptive._LAST_METRIC_CHANGE, 10**9, within=adaptive),
        "guarantee-rule",
    ),
    "rate does not decay": (
        Plant(adaptive.learning_rate, lambda f, rate, total, t: f(rate, 0.0, t), within=adaptive),
        "guarantee-rule",
    ),
    "fit stops early": (Plant(Progress.judge, stops_early), "guarantee-stationary"),
    "offsets never move": (Plant(Offsets.gradient, times(0.0)), "guarantee-stationary"),
    "L-BFGS keeps any decrease": (
        Plant(lbfgs.SUFFICIENT_DECREASE, 0.0, within=lbfgs),
        "guarantee-decrease",
    ),
    "Gauss-Newton keeps a rise": (
        Plant(gauss_newton.SUFFICIENT_DECREASE, -1e6, within=gauss_newton),
        "guarantee-decrease",
    ),
    "safeguard ignores the angle": (
        Plant(lbfgs._is_gradient_related, lambda f, d, g, *rest: f(0.0 * d, g, *rest)),
        "guarantee-directions",
    ),
    "safeguard ignores the length": (
        Plant(lbfgs._is_gradient_related, lambda f, d, g, slope, _: f(d, g, slope, 0.0)),
        "guarantee-directions",
    ),
    "safeguard passes everything": (
        Plant(lbfgs._is_gradient_related, lambda f, *args: True),
        "guarantee-directions",
    ),
    "failed steps shrink too fast": (
        Plant(lbfgs._shortening, times(0.1)),
        "guarantee-backtracking",
    ),
    "score leaves the entry in": (
        Plant(UncertainRegression.left_out, entries_left_in),
        "bayesian-score",
    ),
    "score does not cap weights": (Plant(Posterior.errors_of, uncapped), "bayesian-score"),
    "rows take the columns as certain": (
        Plant(sweep.row_problem, certain_columns),
        "bayesian-bound-rises bayesian-bound-sweeps",
    ),
    "a sweep stands still": (
        Plant(
            sweep.sweep, lambda f, data, state: state if state.elbo > -np.inf else f(data, state)
        ),
        "bayesian-bound-rises",
    ),
    "bound has half the divergence": (Plant(fit_prior, field_times("divergence", 0.5)), BOUNDS),
    "bound is not in the user's units": (Plant(prepare, field_times("log_constant", 0.0)), BOUNDS),
    "noise's evidence is off": (Plant(column_noise, field_times("evidence", 1.001)), BOUNDS),
    "components cost nothing": (Plant(sweep.COMPONENT_COST, 0.0, within=sweep), BOUNDS),
    "stored covariances are too wide": (
        Plant(posterior_of, field_times("column_covariances", 1.2)),
        "bayesian-bound-reported",
    ),
    "error bars leave out the columns": (
        Plant(Posterior._variance_terms, lambda f, self, rows, cols: f(self, rows, certain(cols))),
        "bayesian-coverage-entries",
    ),
    "error bars leave out the rows": (
        Plant(Posterior._variance_terms, lambda f, self, rows, cols: f(self, certain(rows), cols)),
        INTERVALS,
    ),
    "error bars ignore the weights": (Plant(Posterior.noise_variances, weights_ignored), INTERVALS),
    "noise is a fifth too wide": (
        Plant(Posterior.noise_variances, times(1.2**2)),
        f"{INTERVALS} bayesian-coverage-draws",
    ),
    "draws take the rows as certain": (
        Plant(Posterior.sample, lambda f, self, rows, *rest: f(self, certain(rows), *rest)),
        "bayesian-coverage-draws",
    ),
    "probabilities take the log odds as certain": (
        Plant(Answers.observed, lambda f, self, means, spread, j: f(self, means, 0 * spread, j)),
        "bayesian-votes-calibrated",
    ),
    "error bars take counts as Poisson's": (
        Plant(Counts.observed, lambda f, self, *args: f(replace(self, level=-np.inf), *args)),
        "bayesian-counts-coverage",
    ),
    "Huber's weights are off": (
        Plant(Huber.factors, lambda f, *args: f(*args) ** 1.2),
        "robust-gradient",
    ),
    "Halley's curvature is off": (Plant(Poisson.secants, times(1.01)), "likelihood-formulas"),
    "the offsets' prior is halved": (
        Plant(LinkedOffsets.penalty, times(0.5)),
        "likelihood-gradient",
    ),
    "rows of counts are too long": (
        Plant(LinkedRegression.solve_from, times(1.01)),
        "likelihood-rows",
    ),
    "rows of counts are far too long": (Plant(LinkedRegression.solve, times(4)), "likelihood-laws"),
    "posterior rates are far too high": (
        Plant(Counts.observed, times(4)),
        "likelihood-laws-bayesian",
    ),
    "topics' rates are far too high": (Plant(Loadings.rows, times(4)), "likelihood-laws-nmf"),
    "Student's loss is off": (Plant(Student.values, times(1.01)), "robust-gradient"),
    "tails' terms are halved": (
        Plant(Tails.bound, times(0.5)),
        "student-bound-terms",
    ),
    "tails' terms are tripled": (Plant(Tails.bound, times(3.0)), "student-bound-rises"),
    "limits' hazard is off": (Plant(limits.hazard, times(1.001), within=limits), "bayesian-limits"),
    "draws are best guesses": (
        Plant(Clusters.draw, lambda f, self, cells, rng: self.expect(cells)[0]),
        "imputer-pooling",
    ),
    "confidence is a tenth too high": (Plant(Confidence.of, times(1.1)), "implicit-stationary"),
    "coefficients are half price": (Plant(Features.log_determinant, times(0.5)), "features-bound"),
    "bounded solves stop short": (
        Plant(solve_nonnegative, lambda f, g, b, r, z, **_: f(g, b, r + 0.01, z, inexact=True)),
        "nmf-kkt nmf-rows",
    ),
    "known profiles are bent": (
        Plant(knowledge_of, lambda f, values: f(None if values is None else values**1.5)),
        "nmf-known-others nmf-known-chi2",
    ),
    "limits count as values": (Plant(has_marks, lambda f, source: False), "nmf-limits"),
    "scores' errors are a third too small": (
        Plant(ScoreErrors._white_errors, times(2 / 3)),
        "bars-scores-riemannian bars-scores-nmf",
    ),
    "scores' posterior deviations are a third too small": (
        Plant(score_errors, times(2 / 3)),
        "bars-scores-bayesian",
    ),
    "resamples have four times the rows": (
        Plant(Resampling.rows, lambda f, *args: np.concatenate([f(*args) for _ in range(4)])),
        "bars-components-riemannian bars-components-bayesian bars-components-nmf",
    ),
    "block is ignored": (
        Plant(Resampling.rows, lambda f, self, *args: f(replace(self, block=1), *args)),
        "bars-blocks-riemannian bars-blocks-bayesian bars-blocks-nmf",
    ),
}
QUICK = {
    "nuclear gradient is halved",
    "offsets' gradient is halved",
    "score leaves the entry in",
    "metric is not symmetric",
    "batches do not grow",
    "safeguard ignores the angle",
}


def holding(claims):
    return [claim for claim in claims.split() if CLAIMS[claim].check(Context()).holds]


@pytest.mark.parametrize("name", cases(FAULTS, set(FAULTS) - QUICK))
def test_claims_fail(name):
    plant, claims = FAULTS[name]
    with planted(plant):
        assert holding(claims) == []


@pytest.mark.parametrize(
    "name",
    cases(
        [
            "its penalty term is halved",
            "score leaves the entry in",
            "batches do not grow",
            "noise is a fifth too wide",
        ],
        {"its penalty term is halved", "score leaves the entry in", "noise is a fifth too wide"},
    ),
)
def test_planting_alone_fails_nothing(name):
    plant, claims = FAULTS[name]
    with planted(plant.harmless()):
        assert holding(claims) == claims.split()


def test_every_claim_has_a_fault():
    caught = {claim for _, claims in FAULTS.values() for claim in claims.split()}
    assert caught == set(CLAIMS)


def test_the_first_word_selects_the_guarantee():
    expected = [*estimators.guarantee.CLAIMS, *estimators.polish.CLAIMS]
    assert select(ALL_CLAIMS, ["guarantee"]) == expected


@pytest.mark.parametrize("shared", [0.0, 0.5])
def test_a_tallys_standard_error_is_the_spread_of_its_coverage(shared):
    rng, counts = np.random.default_rng(0), []
    for _ in range(400):
        rows, columns = np.divmod(rng.choice(100 * 100, 900, replace=False), 100)
        by_row, by_column = rng.normal(0, np.sqrt(shared / 2), (2, 100))
        errors = rng.normal(by_row[rows] + by_column[columns], np.sqrt(1 - shared))
        counts.append(estimators.coverage.Tally.of(errors < 0, rows, columns, 0.5))
    _, hits, variances = np.transpose(counts)
    # The spread of 400 counts is itself uncertain by 3.5%.
    assert hits.std() == pytest.approx(np.sqrt(variances.mean()), rel=0.12)
