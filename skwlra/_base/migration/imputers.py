"""The `WLRAImputer` of format 2, as today's. Format 1 is format 2 with fewer attributes."""

from typing import Any

import numpy as np

from skwlra._base.migration.models import posterior, trusted_range


def from_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Its private attributes move into `_state`. It had no fences and took no logarithms."""
    state, names = {"mixture_weight_": 0.0} | state, state.get("feature_names_in_")
    layout = state.pop("_layout", None) or _unbounded(state["n_features_in_"])
    ensemble = state.pop("_ensemble", None)
    private = {
        "format": 3,
        "labels": state.pop("_labels", None if names is None else list(names)),
        "kept_features": state.pop("_kept_features"),
        "empty_features": state.pop("_empty_features", []),
        "draw": state.pop("_draw"),
        "layout": layout | {"most_indicators": None, "types": {}},
        "trusted_range": trusted_range(state.pop("_reach", None)),
        "logarithms": None,
        "fences": None,
        "ensemble": ensemble and _ensemble(ensemble),
    }
    return state | {"_state": private}


def _unbounded(n_columns: int) -> dict[str, Any]:
    infinite = np.full(n_columns, np.inf)
    flags = dict.fromkeys(("is_whole", "is_rounded", "is_binary"), np.zeros(n_columns, bool))
    return {
        "categories": {"levels": {}, "ordered": [], "skipped": []},
        "ranges": {"lows": -infinite, "highs": infinite} | flags,
    }


def _member(old: dict[str, Any]) -> dict[str, Any]:
    if "parts" not in old:
        return old
    parts = [part and posterior(part) for part in old["parts"]]
    return old | {"whole": posterior(old["whole"]), "parts": parts}


def _ensemble(old: dict[str, Any]) -> dict[str, Any]:
    none = np.zeros(len(old["units"]["noise"]))
    return {
        "units": old["units"],
        "normal_scores": old["knots"],
        "farthest_score": np.inf,
        "members": [(none + weight, view, _member(own)) for weight, view, own in old["votes"]],
        "replicates": [({}, view, _member(own)) for _, view, own in old["replicates"]],
        "effects": None,
        "smooth_effects": None,
        "modal": [],
    } | dict.fromkeys(("plain_weights", "effect_weights", "linear_merit", "steep_weights"), none)
