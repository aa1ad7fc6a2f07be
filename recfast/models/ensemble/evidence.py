"""The per-item weight of a hybrid's collaborative members, which increases with the item's number of users.

A low user count is weak evidence against an item that is similar to a popular one, so such an item needs more users.
`python -m bench.new_items` measures the effect on new items and on accuracy.
"""

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.search.top_k import top_k
from recfast.runtime.validation import Array

N_POPULAR_ITEMS = 256
EXPONENT = 3
SCALE_FACTOR = 0.4
MIN_SCALE = 3.0
MAX_NEW_ITEM_USERS = 20


def compute_evidence_scales(unit_vectors: Matrix, user_counts: Array, threads: int | None) -> Array:
    """Return, for each item, 0.4 x the highest `cosine^3 x user count` over the 256 most popular items."""
    popular_items = np.sort(np.argsort(-user_counts, kind="stable")[:N_POPULAR_ITEMS]).astype(np.int32)
    rows, roots = unit_vectors[popular_items], user_counts[popular_items] ** (1 / EXPONENT)
    if isinstance(rows, CSRMatrix):
        scaled: Matrix = rows.with_data(rows.data * np.repeat(roots, rows.count_row_entries()))
    else:
        scaled = rows * roots[:, np.newaxis]
    scores = top_k(unit_vectors, scaled, 1, "dot", threads=threads).scores[:, 0]
    scales: Array = np.float32(SCALE_FACTOR) * np.maximum(scores, 0) ** EXPONENT
    return scales


def compute_evidence_weights(user_counts: Array, scales: Array) -> Array:
    """Return n^3 / (n^3 + scale^3) for each item with n users: the multiplier of a member's weight."""
    powers = user_counts.astype(np.float64) ** EXPONENT
    weights: Array = powers / (powers + np.maximum(scales, MIN_SCALE, dtype=np.float64) ** EXPONENT)
    return weights.astype(np.float32)


def find_new_items(user_counts: Array, scales: Array) -> Array:
    """Return whether each item has at most 20 users, and at most its scale or half the median of `user_counts`."""
    half_median = np.median(user_counts[user_counts > 0]) / 2 if user_counts.any() else 0
    is_new: Array = user_counts <= np.minimum(np.maximum(scales, half_median), MAX_NEW_ITEM_USERS)
    return is_new
