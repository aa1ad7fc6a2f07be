"""Example data sets: a built-in simulation, and MovieLens."""

from recfast.datasets.dataset import Dataset
from recfast.datasets.grouplens import movielens
from recfast.datasets.simulation import subscribers

__all__ = ["Dataset", "movielens", "subscribers"]
