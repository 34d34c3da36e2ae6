"""Generated problems, ratings files, and the step from a long table to a sparse matrix.

Everything but `make_weighted_low_rank` needs pandas.
"""

from skwlra._datasets.long_table import from_long_table
from skwlra._datasets.movielens import read_movielens
from skwlra._datasets.netflix import read_netflix
from skwlra._datasets.ratings_file import read_ratings
from skwlra._datasets.synthetic import make_weighted_low_rank

__all__ = [
    "from_long_table",
    "make_weighted_low_rank",
    "read_movielens",
    "read_netflix",
    "read_ratings",
]
