"""Metric formulas. `lists` is a (users, ranks) matrix of item indices, padded with -1."""

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.linalg.profiles import sum_weighted_rows
from recfast.runtime.validation import Array

LISTS_PER_BATCH = 8192


def compute_ranking_metrics(hits: Array, n_relevant: Array, cutoffs: list[int]) -> dict[str, Array]:
    """Compute per-user metrics at `cutoffs` from the (users, ranks) matrix `hits`, as trec_eval defines them."""
    n_users = len(hits)
    users, ranks = np.nonzero(hits)
    ranks += 1
    cumulative_hits = np.arange(1, len(users) + 1) - np.searchsorted(users, users)
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(n_relevant.max(initial=1)) + 2))
    values: dict[str, Array] = {}
    for k in cutoffs:

        def sum_gains(gains: Array | float, k: int = k) -> Array:
            return np.bincount(users, np.where(ranks <= k, gains, 0.0), n_users)

        n_hits = sum_gains(1.0)
        values |= {
            f"hit_rate@{k}": (n_hits > 0).astype(np.float64),
            f"precision@{k}": n_hits / k,
            f"recall@{k}": n_hits / n_relevant,
            f"ndcg@{k}": sum_gains(1 / np.log2(ranks + 1))
            / ideal_dcg[np.minimum(n_relevant, min(k, len(ideal_dcg))) - 1],
            f"map@{k}": sum_gains(cumulative_hits / ranks) / n_relevant,
            f"mrr@{k}": sum_gains((cumulative_hits == 1) / ranks),
        }
    return values


def compute_item_coverage(lists: Array, n_items: int) -> float:
    """Return the fraction of the `n_items` items that occur in `lists`."""
    is_recommended = np.zeros(n_items + 1, np.bool_)
    is_recommended[lists] = True
    return int(np.count_nonzero(is_recommended[:-1])) / max(n_items, 1) if len(lists) else np.nan


def compute_novelty(lists: Array, item_counts: Array, n_users: int) -> Array:
    """Return each list's mean of -log2((item's user count + 1) / (`n_users` + 1)), or NaN for an empty list."""
    self_information = np.log2((n_users + 1) / (item_counts + 1))
    self_information[-1] = 0  # the entry for the padding index, -1
    return divide_or_nan(self_information[lists].sum(axis=1), np.count_nonzero(lists >= 0, axis=1))


def compute_intra_list_similarity(lists: Array, unit_vectors: Matrix, threads: int | None) -> Array:
    """Return each list's mean pairwise cosine, or NaN for fewer than two items. `lists` indexes `unit_vectors`."""
    similarity = np.empty(len(lists))
    for start in range(0, len(lists), LISTS_PER_BATCH):
        batch = lists[start : start + LISTS_PER_BATCH]
        indptr, items = np.arange(len(batch) + 1, dtype=np.int64) * batch.shape[1], np.sort(batch).ravel()
        indicator = CSRMatrix(indptr, items, np.ones(len(items), unit_vectors.dtype), len(unit_vectors)).filter_entries(
            items >= 0
        )
        # For n unit vectors, |sum|^2 = n + the sum of the cosines of all ordered pairs.
        norms, n = sum_weighted_rows(indicator, unit_vectors, False, threads)[1], indicator.count_row_entries()
        similarity[start : start + len(batch)] = divide_or_nan(norms**2 - n, n * (n - 1))
    return similarity.clip(-1, 1, out=similarity)  # rounding can exceed the bounds


def divide_or_nan(totals: Array, counts: Array) -> Array:
    """Return `totals / counts`, with NaN where `counts` is zero."""
    ratios: Array = np.divide(totals, counts, out=np.full(len(totals), np.nan), where=counts > 0)
    return ratios


def compute_mean(values: Array) -> float:
    """Return the mean of `values`, or NaN if it is empty."""
    return float(values.mean()) if len(values) else np.nan
