"""Which source is which, where some profiles are known in part.

A start may put a source into a row whose fixed values it does not suit, or suits only because it
lacks those columns. No descent swaps two factors, so that is tried here.
"""

from dataclasses import replace

from skwlra._models.nmf.descent import Descent
from skwlra._models.nmf.known import KnownProfiles
from skwlra._models.nmf.starts import START_TOL
from skwlra._utils.progress_bar import ProgressBar


def relabelled(descent: Descent, max_iter: int, bar: ProgressBar) -> Descent:
    """Release those values, and give each row the factor that suits it, if that fits as well."""
    problem, known = descent.problem, descent.problem.known
    if not isinstance(known, KnownProfiles) or not known.is_partial:
        return descent
    released = Descent.of(replace(problem, known=known.whole_profiles()), descent.at.profiles)
    at = released.run(max_iter, START_TOL, bar, inexact=True).at
    other = Descent.of(problem, known.assigned(at.profiles, at.squares))
    other.run(max_iter, START_TOL, bar, inexact=True)
    # Each of the two may be that far above its minimum.
    return other if other.size <= descent.size * (1 + 2 * START_TOL) else descent
