"""Dask arrays as one more source of row blocks. Only a Dask input imports this package."""

from skwlra._dask.predictions import lazy_cells, lazy_rows, scores_of_rows
from skwlra._dask.source import open_dask

__all__ = ["lazy_cells", "lazy_rows", "open_dask", "scores_of_rows"]
