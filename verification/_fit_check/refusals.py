"""What `check_fit` cannot judge, and what to pass instead."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from skwlra import BayesianWLRA, RiemannianWLRA, RiemannianWLRACV, WeightedNMF, WLRAImputer
from skwlra._data.input import is_lazy
from skwlra._utils.memory import check_memory

_JUDGED = (RiemannianWLRA, RiemannianWLRACV)


def require_pymanopt() -> None:
    if find_spec("pymanopt") is None:
        raise ImportError(
            "check_fit needs pymanopt. Install skwlra with its extra 'verify': in a clone, "
            'pip install ".[verify]"'
        )


def _hint(model: Any) -> str:
    if isinstance(model, BayesianWLRA):
        return (
            "It estimates a posterior, and does not minimise their objective. Judge it by its "
            "error on hidden entries, from skwlra.model_selection.EntrySplitter."
        )
    if isinstance(model, WeightedNMF):
        return "Its objective has bounds. Compare its start_chi2_, and try its bootstrap."
    if isinstance(model, WLRAImputer):
        if isinstance(model.estimator, _JUDGED):
            return "Pass the model inside the fitted imputer, imputer.estimator_."
        return (
            "Its model is a BayesianWLRA, which does not minimise their objective. For a "
            "WLRAImputer(RiemannianWLRA()), pass imputer.estimator_."
        )
    if isinstance(model, Pipeline):
        return (
            "Pass that step and the data that reached it. For the last step, that is "
            "check_fit(pipeline[-1], pipeline[:-1].transform(X))."
        )
    if hasattr(model, "best_estimator_") or hasattr(model, "refit"):
        return "Pass the model that the search refitted, search.best_estimator_."
    return "The call is check_fit(model, X), with the model first."


def refuse_unless_judged(model: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, _JUDGED):
        raise TypeError(
            f"check_fit judges a fitted RiemannianWLRA or RiemannianWLRACV, and got {name}. "
            + _hint(model)
        )
    if not hasattr(model, "components_"):
        raise NotFittedError(f"This {name} is not fitted. Call fit, then pass the same data here.")
    if not hasattr(model, "embedding_"):
        raise ValueError(
            f"This {name} does not hold its training rows: it comes from partial_fit, or is the "
            "pickle of a fit to a Dask array. Call fit on data in memory, and check that model."
        )
    if is_lazy(model.embedding_):
        raise ValueError(
            f"This {name} was fitted to a Dask array, and check_fit works in memory. Fit it to "
            "X.compute(), or to a sample of the rows, and check that model."
        )
    if model._state["loss"] is not None:
        raise ValueError(
            f"check_fit judges the squared loss, and this {name} was fitted with another one. "
            "See its residuals instead."
        )
    for setting in ("penalty", "center", "scale"):
        now, then = getattr(model, setting), model._state["stream"]["settings"][setting]
        if now != then:
            raise ValueError(
                f"This {name} was fitted with {setting}={then!r}, but {setting} is now {now!r}. "
                "Set it back, or fit again."
            )
    m, k, n = len(model.embedding_), len(model.components_), model.n_features_in_
    _refuse_misshapen(model, m, k, n)
    check_memory(
        16 * max(m, n) * k**2,  # a triangle and its inverse for each row
        f"Checking {k} components of a {m} x {n} matrix",
        "Check a fit with fewer components, or one to a sample of the rows.",
    )


def _refuse_misshapen(model: Any, m: int, k: int, n: int) -> None:
    shapes = {
        "components_": (k, n),
        "embedding_": (m, k),
        "singular_values_": (k,),
        "mean_": (n,),
        "scale_": (n,),
        "row_offsets_": (m,),
    }
    for name, shape in shapes.items():
        if (found := np.shape(getattr(model, name))) != shape:
            raise ValueError(
                f"The model's {name} has shape {found}, and its other attributes ask for {shape}. "
                "Fit it again."
            )
