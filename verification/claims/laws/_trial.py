"""One estimator on one problem, with the fit that all the laws share."""

from functools import cached_property
from typing import Any

from verification._literal import Array
from verification.claims.laws import _fits
from verification.claims.laws._errors import NOTHING, Clicks, Errors, Gaps, Reading, at_most
from verification.claims.laws._problem import Problem, Rows


class Trial:
    def __init__(self, estimator: str, problem: Problem) -> None:
        self.estimator, self.problem = estimator, problem
        self.is_imputer = estimator == "WLRAImputer"
        self.is_clicks = estimator == "ImplicitWLRA"
        self.has_offsets = estimator not in ("WeightedNMF", "ImplicitWLRA")
        self.has_dropout = problem.kind.get("gaps") == "dropout"
        self.gaps = self.gaps_of(problem.judged)
        self.ratios: list[float] = []  # of each answer's error to the plain one's

    @cached_property
    def base(self) -> _fits.Fit:
        return self.fit(self.problem)

    def fit(self, problem: Problem, form: str = "array", **settings: Any) -> _fits.Fit:
        return _fits.fit(self.estimator, problem, form, **settings)

    def gaps_of(self, rows: Rows) -> Gaps | Clicks:
        if self.is_clicks:
            return Clicks(self.problem, rows)
        return Gaps(self.problem, rows, standardize=self.is_imputer)

    def same_answer(self, what: str, answer: Array, reference: Array) -> Reading:
        self._errors(self.gaps, answer)
        distance = self.gaps.distance(answer, reference)
        return at_most(f"{what}, the answer's change over the plain error", distance, NOTHING)

    def same_error(self, what: str, answer: Array, reference: Array, tolerance: float) -> Reading:
        new, old = self._errors(self.gaps, answer), self._errors(self.gaps, reference)
        differs = new.exceeds(old, tolerance) or old.exceeds(new, tolerance)
        text = f"{what}, the error goes from {old.ratio:.3g} to {new.ratio:.3g} of the plain one"
        return Reading(not differs, text)

    def no_worse_than_plain(
        self, what: str, answer: Array, gaps: Gaps | Clicks, tolerance: float
    ) -> Reading:
        errors = self._errors(gaps, answer)
        text = f"{what}, the error is {errors.ratio:.3g} times the plain one"
        return Reading(not errors.exceeds(gaps.errors(gaps.plain), tolerance), text)

    def _errors(self, gaps: Gaps | Clicks, answer: Array) -> Errors:
        errors = gaps.errors(answer)
        self.ratios.append(errors.ratio)
        return errors
