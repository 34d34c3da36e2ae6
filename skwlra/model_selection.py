"""Grading any model on hidden cells of a matrix."""

from skwlra._splitter import EntrySplit, EntrySplitter

__all__ = ["EntrySplit", "EntrySplitter"]
