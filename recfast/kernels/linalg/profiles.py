"""Profiles: for each user, the weighted sum of their items' feature rows."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from recfast.errors import InputError
from recfast.kernels.linalg.conversion import as_matrix
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix, compute_offsets
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.linalg.underflow import (
    EPSILON,
    SMALLEST_NORMAL,
    convert_matrix,
    format_underflow_hint,
    get_values,
    maximize_scale,
)
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_chunks
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import FLOAT64, Array, check_dtype, check_threads


def accumulate_profiles(
    weights: Any,
    features: Any,
    normalize: bool = True,
    *,
    dtype: DTypeLike = np.float32,
    threads: int | None = None,
) -> Any:
    """Compute `weights @ features`, with each row L2-normalized unless `normalize` is false.

    The result is a NumPy array for dense features and a SciPy `csr_array` for sparse ones. A zero row stays zero.

    Args:
        weights: A users x items matrix, usually sparse. Values may be negative.
        features: An items x dimensions matrix, dense or SciPy sparse.
        normalize: Whether to L2-normalize each profile. If false, a profile that underflows to zero raises
            `InputError`.
        dtype: The precision of the computation and the result: float32 or float64.
        threads: The thread count, or None for `default_threads()`.
    """
    dtype, threads = check_dtype(dtype), check_threads(threads)
    weight_rows, underflowed_user = convert_matrix("weights", weights, dtype)
    feature_rows, underflowed_item = convert_matrix("features", features, dtype)
    if underflowed_user is None and underflowed_item is None:
        profiles = _compute_profiles(weight_rows, feature_rows, normalize, threads)
    else:  # the inputs need the range of float64, though the profiles may not
        weight_rows, feature_rows = as_matrix("weights", weights, FLOAT64), as_matrix("features", features, FLOAT64)
        float64_profiles = _compute_profiles(weight_rows, feature_rows, normalize, threads)
        profiles = as_matrix("profiles", float64_profiles, dtype)
        norms, float64_norms = (
            compute_row_norms("profiles", rows, threads=threads)[1] for rows in (profiles, float64_profiles)
        )
        _check_underflow(np.flatnonzero((norms == 0) & (float64_norms > 0)), dtype)
    return profiles.to_scipy() if isinstance(profiles, CSRMatrix) else profiles


def _compute_profiles(weights: Matrix, features: Matrix, normalize: bool, threads: int | None) -> Matrix:
    if weights.shape[1] != len(features):
        raise InputError(
            f"weights has {weights.shape[1]:,} columns but features has {len(features):,} rows: each needs one per item"
        )
    if not isinstance(weights, CSRMatrix):
        weights = CSRMatrix.from_dense(weights)
    weight_norms = compute_row_norms("weights", weights, threads=threads)[1]
    largest_feature_norm = compute_row_norms("features", features, threads=threads)[2]
    profiles, norms = sum_weighted_rows(weights, features, normalize, threads)
    threshold = SMALLEST_NORMAL[features.dtype] / EPSILON[features.dtype]  # above it, underflow is below rounding error
    if not len(norms) or norms.item(norms.argmin()) >= threshold:
        return profiles
    is_small = (norms < threshold if normalize else norms == 0) & (weight_norms > 0)
    if len(users := np.flatnonzero(is_small)):
        # A profile's norm is at most |weights| x sqrt(item count) x the largest feature norm.
        scaled = maximize_scale(weights[users], min(largest_feature_norm * len(features) ** 0.5, sys.float_info.max))
        recomputed, scaled_norms = sum_weighted_rows(scaled, features, normalize, threads)
        if not normalize:
            _check_underflow(users[scaled_norms > 0], features.dtype)
        elif isinstance(profiles, CSRMatrix):
            profiles.data[np.repeat(is_small, profiles.count_row_entries())] = get_values(recomputed)
        else:
            profiles[users] = recomputed
    return profiles


def _check_underflow(underflowed_users: Array, dtype: np.dtype[Any]) -> None:
    if len(underflowed_users):
        hint = format_underflow_hint(dtype, "the weights or features")
        raise InputError(f"profile {underflowed_users[0]} underflows {dtype} to zero: {hint}")


def sum_weighted_rows(
    weights: CSRMatrix, features: Matrix, normalize: bool, threads: int | None
) -> tuple[Matrix, Array]:
    """Return `weights @ features` for validated input, and the rows' L2 norms before normalization."""
    norms = np.empty(len(weights))
    profiles: Matrix
    if isinstance(features, CSRMatrix):
        profiles = _sum_sparse_rows(weights, features, bool(normalize), norms, threads)
    else:
        profiles = _sum_dense_rows(weights, features, bool(normalize), norms, threads)
    if not np.isfinite(norms).all():
        raise InputError(f"profile {np.argmax(norms)} overflows {features.dtype}: scale the weights or features down")
    return profiles, norms


def _sum_dense_rows(weights: CSRMatrix, features: Array, normalize: bool, norms: Array, threads: int | None) -> Array:
    n_users, width = len(weights), features.shape[1]
    require_memory(n_users * width * features.itemsize, "the profiles", "process the users in batches")
    profiles = np.empty((n_users, width), features.dtype)
    accumulate = get_kernels(features.dtype).profiles.accumulate_dense

    def accumulate_chunk(users: slice) -> None:
        offsets = weights.indptr[users.start : users.stop + 1]
        accumulate(offsets, weights.indices, weights.data, features, normalize, profiles[users], norms[users])

    run_chunks(accumulate_chunk, n_users, (1 + len(weights.indices) / max(n_users, 1)) * (3 + width / 16), threads)
    return profiles


def _sum_sparse_rows(
    weights: CSRMatrix, features: CSRMatrix, normalize: bool, norms: Array, threads: int | None
) -> CSRMatrix:
    if (used := features.find_used_columns()) is not None:
        compact = _sum_sparse_rows(weights, features.take_columns(used), normalize, norms, threads)
        return CSRMatrix(compact.indptr, used[compact.indices], compact.data, features.n_columns)
    kernels, n_users = get_kernels(features.dtype).profiles, len(weights)
    products_per_user = len(weights.indices) / max(n_users, 1) * len(features.indices) / max(len(features), 1)
    sizes = np.empty(n_users, np.int64)

    def count_chunk(users: slice) -> None:
        offsets = weights.indptr[users.start : users.stop + 1]
        kernels.count_sparse_entries(
            offsets, weights.indices, features.indptr, features.indices, features.n_columns, sizes[users]
        )

    run_chunks(count_chunk, n_users, 5 + products_per_user, threads)
    out_offsets = compute_offsets(sizes)
    n_entries = int(out_offsets[-1])
    require_memory(n_entries * (4 + features.dtype.itemsize), "the profiles", "process the users in batches")
    out = CSRMatrix.allocate(out_offsets, features.dtype, features.n_columns)

    def accumulate_chunk(users: slice) -> None:
        bounds = slice(users.start, users.stop + 1)
        kernels.accumulate_sparse(
            weights.indptr[bounds],
            weights.indices,
            weights.data,
            features.indptr,
            features.indices,
            features.data,
            features.n_columns,
            normalize,
            out.indptr[bounds],
            out.indices,
            out.data,
            norms[users],
        )

    run_chunks(accumulate_chunk, n_users, 20 + 4 * products_per_user, threads)
    return out
