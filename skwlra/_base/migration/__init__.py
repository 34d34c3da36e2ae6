"""Opening what earlier releases stored. No other code knows of old formats."""

import inspect
import json
from typing import Any

import numpy as np

from skwlra._base.migration import imputers, models
from skwlra._base.state import FORMAT


def migrate(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """A copy of a pickle's `state` as today's `kind` keeps it, which gives the same answers."""
    parameters = inspect.signature(kind).parameters.values()
    # A parameter that came later takes its default, which must be what happened without it.
    state = {
        each.name: each.default for each in parameters if each.default is not each.empty
    } | state
    if "_state" not in state:  # not fitted, or an imputer from before those had a format
        return imputers.from_format_2(state) if "estimator_" in state else state
    stored = state["_state"]["format"]
    if stored not in range(1, FORMAT + 1):
        raise ValueError(
            f"This {kind.__name__} was stored in model format {stored!r}, and this release of "
            f"skwlra reads formats up to {FORMAT}. Upgrade skwlra, to load it."
        )
    if stored <= 2:
        return models.from_format_2(state)
    return _with_whole_ensemble(_with_gap_model(_with_short_rows(state)))


def _with_whole_ensemble(state: dict[str, Any]) -> dict[str, Any]:
    """An imputer that stored no bound on its scores, steep weights or smooth effects had none."""
    if not (ensemble := state["_state"].get("ensemble")):
        return state
    lacking = {"farthest_score": np.inf, "steep_weights": 0 * ensemble["plain_weights"]}
    lacking["smooth_effects"] = None
    return state | {"_state": state["_state"] | {"ensemble": lacking | ensemble}}


def _with_short_rows(state: dict[str, Any]) -> dict[str, Any]:
    """Where it was not stored otherwise, every column is well known, and rows are of one size."""
    known = state["_state"].get("short_rows")
    if not known:
        return state
    endless = np.full(len(known["noises"]), np.inf)
    known = {"counts": endless, "heaviest": endless, "sizes": None} | known
    return state | {"_state": state["_state"] | {"short_rows": known}}


def _with_gap_model(state: dict[str, Any]) -> dict[str, Any]:
    """Gaps that were held to their columns' means have a factor model without factors."""
    prior = state["_state"].get("gap_prior")
    if not prior or "usual_weights" in prior.get("model", ()):
        return state
    means, ones = prior["means"], np.ones_like(prior["means"])
    model = {"means": means, "loadings": np.empty((len(means), 0)), "noises": ones}
    trusted = {"centers": means, "radii": np.inf * ones, "explained_shares": 0 * ones}
    model |= {"uncertainties": ones, "trusted_range": trusted}
    prior = {"model": model, "least_rates": 0 * ones, "least_factor": 1.0} | prior
    prior["model"] = prior["model"] | {"usual_weights": prior.pop("usual_weights", np.inf * ones)}
    return state | {"_state": state["_state"] | {"gap_prior": prior}}


def migrate_checkpoint(identity: dict[str, Any]) -> dict[str, Any]:
    """The settings by which a checkpoint of any format knows its fit."""
    return {"loss": "squared"} | identity


def migrate_fingerprint(stored: dict[str, Any], today: dict[str, Any]) -> dict[str, Any]:
    """A robust fit of format 2 described a copy without outliers, which cannot be made again.

    Its header takes on today's description of the data, if the copy has no more entries than that.
    """
    is_robust = json.loads(str(stored["identity"])).get("loss", "squared") != "squared"
    if stored["format"] > 2 or not is_robust or np.any(stored["summary"][0] > today["summary"][0]):
        return stored
    return stored | {name: today[name] for name in ("summary", "checksums")}


class StoredMixin:
    """For an estimator whose pickles open in every later release."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate(type(self), state))  # type: ignore[misc]
