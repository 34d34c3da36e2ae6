"""scikit-learn's `random_state` convention, for NumPy's generators."""

import numpy as np
from sklearn.utils import check_random_state

from skwlra._typing import Seed


def make_generator(random_state: Seed) -> np.random.Generator:
    """A generator that is passed through, or seeded from an int, a RandomState or None."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))
