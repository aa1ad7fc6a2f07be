"""The array API: each wrapper validates its input, partitions rows among threads and calls a compiled kernel."""

from recfast.kernels.linalg.profiles import accumulate_profiles
from recfast.kernels.random import LCG
from recfast.kernels.search.results import TopK
from recfast.kernels.search.top_k import TopKIndex, top_k
from recfast.kernels.simd import simd_level, simd_levels
from recfast.kernels.training.sgd import sgd_epoch
from recfast.runtime.progress import show_progress
from recfast.runtime.resources import default_threads

__all__ = [
    "LCG",
    "TopK",
    "TopKIndex",
    "accumulate_profiles",
    "default_threads",
    "sgd_epoch",
    "show_progress",
    "simd_level",
    "simd_levels",
    "top_k",
]
