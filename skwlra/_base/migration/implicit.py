"""The state of an `ImplicitWLRA` of format 2, as today's."""

from typing import Any

import numpy as np


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Only rows without any history fell back, to the average row's predictions."""
    if "usual_row" not in state.get("_state", {}):
        return state
    private = dict(state["_state"])
    shares = private.pop("usual_row") @ state["components_"]
    if neighbours := private["neighbours"]:
        shares[neighbours["head"]] *= 1 - neighbours["share"]
    private["popularity"] = {"shares": shares, "length": float(np.finfo(float).tiny)}
    return state | {"_state": private}
