"""The arguments that the paper's two algorithms share, from the user's values to a result."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skwlra._backend.kernels.rate import Rate
from skwlra._data.entries import Entries
from skwlra._data.input import read_entries
from skwlra._models.riemannian.paper.history import SGDResult, run_with_history
from skwlra._models.riemannian.paper.iteration import EntrywiseSGD
from skwlra._models.riemannian.paper.sampling import locate_samples
from skwlra._models.riemannian.paper.start import Point, check_start, svd_start
from skwlra._utils.checks import check_integer, check_number
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Seed


def check_rank_and_penalty(k: int, lambda_: float) -> tuple[int, float]:
    return check_integer("k", k, 1), check_number("lambda_", lambda_)


def run_sgd(
    A: Any,
    W: Any,
    k: int,
    lambda_: float,
    choose_rate: Callable[[Entries, Point], Rate],
    *,
    n_steps: int,
    init: tuple[ArrayLike, ArrayLike, ArrayLike] | None,
    samples: tuple[ArrayLike, ArrayLike] | None,
    record_every: int | None,
    random_state: Seed,
) -> SGDResult:
    """Iterate (3.28) at the rate chosen for the data and the start. k and λ are already checked."""
    n_steps = check_integer("n_steps", n_steps, 0)
    if record_every is not None:
        record_every = check_integer("record_every", record_every, 1)
    entries = read_entries(A, W, dtype=np.float64, names=("A", "W"))
    if k > min(entries.shape):
        raise ValueError(f"k must be at most min(m, n) = {min(entries.shape)}, got {k}.")

    rng = make_generator(random_state)
    start = svd_start(entries, k, rng) if init is None else check_start(init, entries.shape, k)
    sgd = EntrywiseSGD(entries, lambda_, start, choose_rate(entries, start), rng)
    draws = None if samples is None else locate_samples(samples, sgd.cells, entries.shape, n_steps)
    return run_with_history(sgd, n_steps, draws, record_every)
