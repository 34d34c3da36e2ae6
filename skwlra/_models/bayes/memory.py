"""How many components the machine's memory allows."""

from skwlra._data.source import Source
from skwlra._utils.memory import machine_bytes

_MOST_AUTO_RANK, _LEAST_AUTO_RANK = 128, 8
_BYTES_PER_ENTRY = 48


def bytes_needed(shape: tuple[int, int], n_entries: int, rank: int) -> int:
    """The rows' covariances are held twice, and the columns' up to six times during a trial."""
    return (
        4 * (rank + 2) * (rank + 3) * (2 * shape[0] + 6 * shape[1]) + _BYTES_PER_ENTRY * n_entries
    )


def most_rank(asked: int | None, source: Source) -> int:
    """The bound on the rank, if it fits. Without one, take what half of the memory allows."""
    available, shape = machine_bytes(), source.shape
    held = ((0, shape[1]), 0) if source.is_lazy else (shape, source.size)
    rank = asked or min(_MOST_AUTO_RANK, *shape)
    while not asked and rank > _LEAST_AUTO_RANK and bytes_needed(*held, rank) > available / 2:
        rank -= 1
    if (needed := bytes_needed(*held, rank)) > available:
        raise ValueError(
            f"BayesianWLRA keeps a covariance for each row and column, and would need "
            f"{needed / 1e9:.3g} GB of memory for {rank} components of a {shape[0]} × {shape[1]} "
            f"matrix. This machine has {available / 1e9:.3g} GB. Lower n_components, or use "
            "RiemannianWLRA."
        )
    return rank
