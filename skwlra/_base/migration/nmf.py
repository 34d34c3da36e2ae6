"""The state of a `WeightedNMF` of format 2, as today's."""

from typing import Any


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Its lam was a number, and its gaps had no prior."""
    private = state.get("_state")
    if private is None or "gap_prior" in private:
        return state
    return state | {
        "lam_": private["lam"] * private["unit"],
        "_state": private | {"gap_prior": None},
    }
