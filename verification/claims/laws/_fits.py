"""Each estimator at its defaults, asked for every cell through its public interface."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import skwlra
from verification._literal import Array
from verification.claims.laws._problem import Problem, Rows

FORMS = ("frame", "sparse", "masked", "column-major", "zero weights")


class Fit:
    """A model of factors, fitted to a problem that is handed over in some form."""

    def __init__(self, name: str, problem: Problem, form: str = "array", **settings: Any) -> None:
        self.problem, self.form = problem, form
        if name in ("RiemannianWLRA", "WeightedNMF"):
            settings["n_components"] = problem.rank
        if problem.kind.get("gaps") == "dropout":
            settings["missingness"] = "low"
        self.model = getattr(skwlra, name)(**{"random_state": 0, **settings})
        if form == "sparse" and "absent" in self.model.get_params():
            self.model.set_params(absent="missing")
        self.call("fit", problem.train)

    @cached_property
    def answer(self) -> Array:
        """The predictions for the rows that are judged."""
        return self.served(self.problem.new) if self.problem.is_served else self.fitted()

    def fitted(self) -> Array:
        return self.model.predict_entries(*np.indices(self.problem.train.values.shape))

    def served(self, rows: Rows) -> Array:
        return np.asarray(self.model.inverse_transform(self.call("transform", rows)))

    def call(self, method: str, rows: Rows, **arguments: Any) -> Any:
        X, weights = self._input(rows)
        return getattr(self.model, method)(X, weights=weights, **arguments)

    def _input(self, rows: Rows) -> tuple[Any, Any]:
        X, weights = rows.X, rows.weights
        if self.form == "frame":
            return pd.DataFrame(X).add_prefix("x"), weights
        if self.form == "sparse":
            return sparse.coo_array((X[rows.seen], np.nonzero(rows.seen)), X.shape), weights
        if self.form == "masked":
            return np.ma.array(np.nan_to_num(X, nan=-999), mask=~rows.seen), weights
        if self.form == "zero weights":
            return np.nan_to_num(X, nan=-999), rows.W * rows.seen
        return np.asfortranarray(X) if self.form == "column-major" else X, weights


class ImputerFit(Fit):
    def fitted(self) -> Array:
        return self.served(self.problem.train)

    def served(self, rows: Rows) -> Array:
        return self._filled(rows).iloc[:, : rows.values.shape[1]].to_numpy(float)

    def wrong_labels(self, rows: Rows) -> Array:
        return self._filled(rows)["level"].to_numpy() != _names(rows)

    def _filled(self, rows: Rows) -> pd.DataFrame:
        self.model.set_output(transform="default" if rows.labels is None else "pandas")
        return pd.DataFrame(self.call("transform", rows))

    def _input(self, rows: Rows) -> tuple[Any, Any]:
        if rows.labelled is None:
            return super()._input(rows)
        levels = pd.Series(_names(rows)).where(rows.labelled)
        levels = levels if self.form == "array" else levels.astype("category")
        weights = None if rows.weights is None else rows.weights[:, [*range(len(rows.X.T)), 0]]
        return pd.DataFrame(rows.X).add_prefix("x").assign(level=levels), weights


class ClicksFit(Fit):
    """Its predictions are minus each column's place in the row's list."""

    def fitted(self) -> Array:
        m, n = self.problem.train.values.shape
        return _places(self.model.recommend(np.arange(m), n=n)[0])

    def served(self, rows: Rows) -> Array:
        return _places(self.call("recommend", rows, n=rows.values.shape[1])[0])

    def _input(self, rows: Rows) -> tuple[Any, Any]:
        if self.form == "array":
            return rows.values * rows.seen, rows.weights
        return super()._input(rows)


def fit(name: str, problem: Problem, form: str = "array", **settings: Any) -> Fit:
    kind = {"WLRAImputer": ImputerFit, "ImplicitWLRA": ClicksFit}.get(name, Fit)
    return kind(name, problem, form, **settings)


def _names(rows: Rows) -> Array:
    assert rows.labels is not None
    return np.array([f"level {label}" for label in rows.labels], dtype=object)


def _places(lists: Array) -> Array:
    scores = np.full(lists.shape, -float(lists.shape[1]))
    rows, places = np.nonzero(lists >= 0)
    scores[rows, lists[rows, places]] = -places
    return scores
