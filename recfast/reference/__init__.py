"""A pure-Python reference implementation of each kernel: the readable specification of what it computes.

They take the kernels' arguments, validate nothing, ignore `dtype` and `threads`, and compute in float64 from left to
right. The library never calls them.
"""

from recfast.reference.linalg.profiles import accumulate_profiles
from recfast.reference.random import LCG
from recfast.reference.search.top_k import TopKIndex, top_k
from recfast.reference.training.sgd import sgd_epoch

__all__ = ["LCG", "TopKIndex", "accumulate_profiles", "sgd_epoch", "top_k"]
