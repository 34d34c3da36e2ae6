"""Fitting the imputer's models, and making a predictor again from their stored state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from skwlra._base.estimator import LowRankModel
from skwlra._data.categories import Categories
from skwlra._data.input.columns import Columns
from skwlra._data.source import Source
from skwlra._data.trusted_range import TrustedRange
from skwlra._models.tables.encoding import MOST_INDICATORS, Encoding
from skwlra._models.tables.ensemble import Ensemble
from skwlra._models.tables.far_values import Reach
from skwlra._models.tables.fences import Fences
from skwlra._models.tables.layout import Layout
from skwlra._models.tables.linear import INDICATOR_TOL, fit_model
from skwlra._models.tables.logarithms import Logarithms
from skwlra._models.tables.logistic import Logistic
from skwlra._models.tables.prediction import Predictor
from skwlra._models.tables.ranges import Ranges
from skwlra._models.tables.replicates import with_replicates
from skwlra._models.tables.sample import TableSample
from skwlra._models.tables.screening import Screened, screened
from skwlra._models.tables.selection import choose
from skwlra._prediction.protocols import Learner
from skwlra._utils.memory import check_result_fits
from skwlra._utils.progress_bar import ProgressBar

# For each fitted linear model, the stored ensemble that goes with it, and the same ready for use.
# Inverting its covariances anew would cost more than filling a row.
_RESTORED: WeakKeyDictionary[LowRankModel, tuple[dict[str, Any], Ensemble]] = WeakKeyDictionary()


def can_blend(learner: Learner | None) -> bool:
    """Screening and blending need a posterior in which a hole says nothing of its value."""
    return learner is not None and learner.holes_are_random


def fit_models(
    model: LowRankModel,
    source: Source,
    categories: Categories,
    columns: Columns | None,
    rng: np.random.Generator,
    *,
    n_clusters: int | None,
    draws: bool,
    is_default: bool,
) -> tuple[dict[str, Any], float]:
    """Fit `model`, and return the state of the imputer's other models, with their weight.

    A model that `is_default` was not given by the user, so its settings may be changed.
    """
    learner: Any = model._learner()
    blends, ensemble, logistic = can_blend(learner), None, None
    most = MOST_INDICATORS if blends else None
    encoding = Encoding.of(categories, source.shape[1], most)
    if categories.levels:
        check_result_fits((source.shape[0], len(encoding.owners)), source.dtype.itemsize)
    data = screened(source, encoding, learner) if blends else Screened(source, source, None, None)
    low = bool(learner) and not blends
    ranges = Ranges.of(data.values, low_values_missing=low, own_units=is_default, draws=draws)
    layout = Layout.learnt(categories, ranges, most, columns)
    expanded = (
        data.modelled.transformed(encoding.expanded) if categories.positions else data.modelled
    )
    if is_default and encoding.is_nominal.any():
        model.set_params(tol=INDICATOR_TOL)  # indicators are far from Gaussian anyway
    with _told_of_table(model, draws=draws):
        fit_model(model, expanded)
    if blends:
        posterior: Any = model._row_model
        learner = model._learner()  # now with what the fit has decided
        sample = TableSample(data.modelled, posterior, learner, layout, data.logarithms)
        with ProgressBar(model.verbose) as bar:
            ensemble, logistic = choose(sample, n_clusters, rng, bar)
        ensemble = with_replicates(ensemble, sample, rng) if draws else ensemble
        # An offset and the loadings fit any so many entries, which then show nothing.
        t_ratios = posterior.t_ratios() * (expanded.column_counts > posterior.rank + 1)
        trusted = TrustedRange.of_short_columns(expanded, posterior.center, t_ratios)
    else:
        trusted = model._trusted_range(expanded)
    state: dict[str, Any] = {
        "layout": layout.stored,
        "trusted_range": trusted and vars(trusted),
        "logarithms": data.logarithms and vars(data.logarithms),
        "fences": data.fences and vars(data.fences),
        "ensemble": ensemble and ensemble.stored,
    }
    if blends:
        state["reaches"] = np.array(Reach.of(expanded, posterior))
    weights = np.minimum(ensemble.weights, 1.0) if ensemble else np.zeros(len(encoding.owners))
    if logistic:
        state["logistic"], own = logistic.stored, logistic.two_valued.columns
        weights[own] += (1 - weights[own]) * logistic.weights
    return state, float(weights.mean())


def stored_predictor(
    model: LowRankModel, state: dict[str, Any], encoding: Encoding, source: Source
) -> Predictor:
    """For the rows of `source`, from the `state` that `fit_models` returned."""
    learner: Any = model._learner() if "logistic" in state else None
    return Predictor(
        encoding,
        model._row_model,
        model._weight_unit(source),
        state["trusted_range"] and TrustedRange(**state["trusted_range"]),
        state["logarithms"] and Logarithms(**state["logarithms"]),
        state["fences"] and Fences(**state["fences"]),
        Reach(*state.get("reaches", np.outer([np.inf, 1.0], np.ones(len(encoding.owners))))),
        state["ensemble"] and _restored(model, state["ensemble"], source),
        Logistic.of(state["logistic"], learner) if "logistic" in state else None,
    )


def _restored(model: LowRankModel, stored: dict[str, Any], source: Source) -> Ensemble:
    known = _RESTORED.get(model)
    if known and known[0] is stored and not source.is_lazy:
        return known[1]
    learner: Any = model._learner()
    ensemble = Ensemble.of(stored, learner)
    if not source.is_lazy:  # workers need a fresh one, since use pads it for this processor
        _RESTORED[model] = stored, ensemble
    return ensemble


@contextmanager
def _told_of_table(model: Any, *, draws: bool) -> Iterator[None]:
    """For one fit, tell a `BayesianWLRA` what its matrix does not show."""
    model._calibrates = draws  # nothing else uses the error bars
    model._has_related_columns = False  # each has its own unit and origin
    try:
        yield
    finally:
        del model._calibrates, model._has_related_columns
