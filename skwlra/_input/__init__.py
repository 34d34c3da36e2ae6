"""Reading what users pass. Nothing outside this package looks at their types."""

from skwlra._input.cells import read_cells
from skwlra._input.entries import read_entries
from skwlra._input.matrix import is_lazy, refuse_lazy
from skwlra._input.new_weights import read_new_weights
from skwlra._input.sample_weight import read_sample_weight
from skwlra._input.shape import has_shape

__all__ = [
    "has_shape",
    "is_lazy",
    "read_cells",
    "read_entries",
    "read_new_weights",
    "read_sample_weight",
    "refuse_lazy",
]
