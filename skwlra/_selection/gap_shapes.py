"""Whether a matrix's gaps have a shape, and hiding entries in that shape.

A row *borrows* the gaps of another, its *lender*: it hides the entries that the lender lacks.
"""

import numpy as np

from skwlra._backend.cells import matrix_of
from skwlra._data.entries import Entries, row_positions
from skwlra._utils.typing import Array

# The power method finds a singular value that stands out of the bulk in a few steps.
_POWER_STEPS = 10
# A row that one lender in ten suits then finds one four times in five.
_LENDERS_TRIED = 16


def gaps_have_shape(entries: Entries) -> bool:
    """Whether cells go missing together, beyond what each row's and column's count explains.

    Take the mask less its row and column means. If its cells are independent, its norm is at most
    about the length of its longest row plus that of its longest column (Bandeira and van Handel,
    Annals of Probability 44, 2016). Bands, runs, patches and forms exceed that.
    """
    mask = matrix_of(entries, np.ones(entries.size))
    mask = mask[np.diff(entries.indptr) > 0][
        :, np.bincount(entries.indices, minlength=1).nonzero()[0]
    ]
    n_rows, n_columns = mask.shape
    if entries.size == n_rows * n_columns:
        return False
    row_means, column_means = mask.sum(axis=1) / n_columns, mask.sum(axis=0) / n_rows
    bound = np.sqrt(n_columns * np.max(row_means * (1 - row_means)))
    bound += np.sqrt(n_rows * np.max(column_means * (1 - column_means)))
    # A seed of its own, since the answer is a fact about the data.
    vector, norm = np.random.default_rng(0).normal(size=n_columns), 0.0
    for _ in range(_POWER_STEPS):
        for matrix in (mask, mask.T):
            vector = vector - vector.mean()
            vector = matrix @ (vector / (np.linalg.norm(vector) or 1.0))
        norm = float(np.linalg.norm(vector - vector.mean()))
    return norm > bound


def _in_gaps(entries: Entries, rows: Array, lenders: Array) -> tuple[Entries, Array]:
    """The entries of `rows`, and which of them lie in a gap of the row's lender."""
    own, theirs = entries.take_rows(rows), entries.take_rows(lenders)
    # A product merges the sorted rows, which is several times faster than a search.
    shared = matrix_of(own, np.arange(1.0, own.size + 1)) * matrix_of(theirs, np.ones(theirs.size))
    hidden = np.ones(own.size, bool)
    hidden[shared.data.astype(np.intp) - 1] = False
    return own, hidden


def borrowed_positions(
    entries: Entries, count: int, rng: np.random.Generator, *, at_any_cost: bool = False
) -> Array:
    """Up to about `count` positions in borrowed gaps, in no order.

    A borrower keeps half of its entries, or if it is mostly complete, half as many as its lender
    has. With fewer it would no longer resemble the rows whose gaps are to be filled. That is waived
    `at_any_cost`, where the fullest rows borrow first for the same reason.
    """
    lengths = np.diff(entries.indptr)
    n_seen = np.count_nonzero(np.bincount(entries.indices))
    all_lenders = np.flatnonzero((lengths > 0) & (lengths < n_seen))
    rows, found = rng.permutation(np.flatnonzero(lengths)), [np.empty(0, np.int64)]
    if at_any_cost:
        rows = rows[np.argsort(-lengths[rows], kind="stable")]
    for _ in range(_LENDERS_TRIED):
        if count <= 0 or not (len(rows) and len(all_lenders)):
            break
        lenders = rng.choice(all_lenders, len(rows))
        own_lengths, theirs = lengths[rows], lengths[lenders]
        model = np.where(2 * own_lengths > n_seen, np.minimum(own_lengths, theirs), own_lengths)
        least = 0 * model if at_any_cost else model / 2
        tried = np.flatnonzero(theirs >= least)  # a row keeps no more than its lender has
        own, hidden = _in_gaps(entries, rows[tried], lenders[tried])
        sizes = own.row_sums(hidden.astype(float))
        sizes *= own_lengths[tried] - sizes >= least[tried]
        borrows = (sizes > 0) & (np.cumsum(sizes) - sizes < count)
        positions = row_positions(entries.indptr, rows[tried])[0]
        found.append(positions[hidden & own.by_entry(borrows)])
        rows, count = np.delete(rows, tried[borrows]), count - len(found[-1])
    return np.concatenate(found)
