"""Profile accumulation."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from recfast.reference.linalg.vectors import Vector, normalize_vector, to_row_vectors


def accumulate_profiles(
    weights: Any,
    features: Any,
    normalize: bool = True,
    *,
    dtype: DTypeLike = np.float32,
    threads: int | None = None,
) -> Any:
    """Compute `recfast.accumulate_profiles`, one entry at a time."""
    histories, vectors = to_row_vectors(weights), to_row_vectors(features)
    profiles = np.zeros((len(histories), np.shape(features)[-1]))
    for user, history in enumerate(histories):
        total: Vector = {}
        for item, weight in history.items():
            for column, value in vectors[item].items():
                total[column] = total.get(column, 0.0) + weight * value
        total = dict(sorted(total.items()))
        for column, value in (normalize_vector(total) if normalize else total).items():
            profiles[user, column] = value
    return sparse.csr_array(profiles) if sparse.issparse(features) else profiles
