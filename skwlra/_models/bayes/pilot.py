"""The `Pilot` of the other families: a rough posterior under Student's noise.

They cannot find wild values themselves. A norm's penalty grows with a value faster than any robust
loss, so in precise data a fit gains by giving up large rows and short columns. A posterior pays for
a component by the logarithm of its size, and knows how well it predicts each entry.
"""

from functools import partial

import numpy as np

from skwlra._data.entries import Entries, find_keys
from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._models.bayes.ascent import ROUGH_TOL, maximize_elbo
from skwlra._models.bayes.data import prepare
from skwlra._models.bayes.factor_model import MAX_ITER
from skwlra._models.bayes.memory import most_rank
from skwlra._models.bayes.posterior import Posterior
from skwlra._models.bayes.screening import without_untrusted
from skwlra._models.bayes.summary import posterior_of
from skwlra._optim.monitor import Monitor
from skwlra._robust.far_rows import WILD
from skwlra._robust.scale import sampled_entries
from skwlra._robust.winsorizing import median_variances
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array


def find_outliers(source: Source, rank: int, center: str | None, bar: ProgressBar) -> Array:
    """The positions of the entries that the rest of their rows miss by `WILD` standard errors."""
    # Without offsets, one of the components would be spent on them.
    prepared = partial(prepare, center=center or "columns", noise="auto", robust=True)
    rank = min(rank, most_rank(None, source))
    bar.begin("finding outliers", None)
    near = without_untrusted(source, prepared, rank, MAX_ITER)
    data, monitor = prepared(near), Monitor(MAX_ITER, ROUGH_TOL)
    state = maximize_elbo(data, rank, monitor, np.random.default_rng(0), bar)
    posterior = posterior_of(data, state).trusting(near)
    found = source.map_parts(_wild_in, posterior, _noise_levels(posterior, near))
    firsts = np.cumsum([0, *(size for _, size in found)])
    return np.concatenate([first + wild for first, (wild, _) in zip(firsts, found, strict=False)])


def _errors(part: Source, posterior: Posterior) -> tuple[Entries, Array, Array]:
    """The trusted entries, their errors when left out, and the variances of those predictions."""
    inferred = posterior.infer(part, part.weight_unit)
    assert inferred.step is not None
    entries = inferred.step.entries
    errors, doubts = inferred.problem.cavities(inferred.working.entries, inferred.rows)
    # A row of junk predicts nothing, and so would excuse each of its entries.
    doubts *= entries.by_entry(posterior.row_noise(inferred) <= WILD**2)
    scales = posterior.scale[entries.indices]
    return entries, errors * scales, doubts * scales**2


def _noise_levels(posterior: Posterior, source: Source) -> Array:
    """Each column's, but at least the lesser of two averages: in the data's unit, and by size.

    The fit that follows has one scale of noise, beside which a smaller error does no harm.
    """
    entries, errors, _ = _errors(source_of(sampled_entries(source), source.threads), posterior)
    levels = np.maximum(posterior.noise_levels, median_variances(entries, errors))
    sizes = posterior.scale**2 * posterior.usual_weights
    mean = partial(np.average, weights=source.column_counts)
    return np.maximum(levels, np.minimum(mean(levels), sizes * mean(levels / sizes)))


def _wild_in(part: Source, posterior: Posterior, levels: Array) -> tuple[Array, int]:
    """The positions, and the number of all entries."""
    entries, errors, doubts = _errors(part, posterior)
    noises = np.stack([posterior.noise_levels, levels])[:, entries.indices] / entries.user_weights()
    is_tame = np.abs(errors) <= WILD * np.sqrt(np.maximum(noises[0] + doubts, noises[1]))
    return np.flatnonzero(~find_keys(entries.keys()[is_tame], part.entries.keys())[1]), part.size
