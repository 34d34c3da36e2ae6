"""The state of a `WLRAImputer` of format 1 or 2, as today's imputer keeps it."""

from typing import Any

import numpy as np


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """A copy, with which the imputer gives the fills that it gave when it was stored."""
    state = {"n_clusters": "auto"} | state
    if "estimator_" not in state or "_fences" in state:
        return state
    names = state.get("feature_names_in_")
    layout = state.get("_layout") or _unlimited(state["n_features_in_"])
    first = {
        "_labels": None if names is None else list(names),
        "_empty_features": [],
        "_reach": None,
        "mixture_weight_": 0.0,
    }
    today: dict[str, Any] = {
        "_layout": layout | {"most_indicators": None, "types": {}},
        "_logarithms": None,
        "_fences": None,
        "_ensemble": _ensemble(state["_ensemble"]) if state.get("_ensemble") else None,
    }
    return first | state | today


def _unlimited(n_columns: int) -> dict[str, Any]:
    infinite = np.full(n_columns, np.inf)
    flags = dict.fromkeys(("is_whole", "is_rounded", "is_binary"), np.zeros(n_columns, bool))
    return {
        "categories": {"levels": {}, "ordered": [], "skipped": []},
        "ranges": {"lows": -infinite, "highs": infinite} | flags,
    }


def _ensemble(old: dict[str, Any]) -> dict[str, Any]:
    none = np.zeros(len(old["units"]["noise"]))
    return {
        "units": old["units"],
        "warp": old["knots"],
        "votes": [(none + weight, *rest) for weight, *rest in old["votes"]],
        "replicates": [({}, *rest) for _, *rest in old["replicates"]],
        "effects": None,
        "modal": [],
    } | dict.fromkeys(("plain_weights", "effect_weights", "linear_merit"), none)
