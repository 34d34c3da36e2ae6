"""Reading what users pass. Nothing outside this package looks at their types."""

from skwlra._data.input.absent import has_absent_cells
from skwlra._data.input.alignment import check_column_order
from skwlra._data.input.bounds import read_bounds
from skwlra._data.input.cells import read_cells, read_positions
from skwlra._data.input.entries import nothing_observed, read_entries
from skwlra._data.input.features import read_features, unlisted
from skwlra._data.input.labels import axis_labels, column_labels
from skwlra._data.input.limits import read_masks
from skwlra._data.input.marker import read_marker
from skwlra._data.input.matrix import (
    check_weights_shape,
    is_lazy,
    read_piece,
    read_whole,
    refuse_lazy,
)
from skwlra._data.input.new_weights import read_new_weights
from skwlra._data.input.sample_weight import read_sample_weight
from skwlra._data.input.shape import has_shape

__all__ = [
    "axis_labels",
    "check_column_order",
    "check_weights_shape",
    "column_labels",
    "has_absent_cells",
    "has_shape",
    "is_lazy",
    "nothing_observed",
    "read_bounds",
    "read_cells",
    "read_entries",
    "read_features",
    "read_marker",
    "read_masks",
    "read_new_weights",
    "read_piece",
    "read_positions",
    "read_sample_weight",
    "read_whole",
    "refuse_lazy",
    "unlisted",
]
