"""Top-K with per-group limits and diversity: greedy selection from pools of the best remaining items.

A list that exhausts its pool gets another, which excludes its own items and those of its full groups. So a list is
short only if no eligible item remains, and with limits alone it equals a greedy pass over all items.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.search.filters import Filters, ItemSelection
from recfast.kernels.search.item_vectors import QueryVectors
from recfast.kernels.search.results import TopK
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_chunks
from recfast.runtime.validation import FLOAT32, FLOAT64, Array

SearchFunction = Callable[[QueryVectors, int, Filters], TopK]
_NO_VECTORS = np.empty((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class GroupLimits:
    """An items x groups `membership` matrix, and the maximum number of items per list from each group."""

    membership: CSRMatrix
    limits: Array

    @classmethod
    def create_empty(cls, n_items: int) -> GroupLimits:
        """Return limits with no groups."""
        return cls(CSRMatrix.from_dense(np.empty((n_items, 0))), np.empty(0, np.int32))

    @cached_property
    def items_by_group(self) -> CSRMatrix:
        """The transpose of `membership`."""
        return self.membership.transpose()

    @cached_property
    def max_groups_per_item(self) -> int:
        """The largest number of groups that one item belongs to."""
        return int(self.membership.count_row_entries().max(initial=0))


class Diversity(NamedTuple):
    """The weight of similarity against relevance. Selected item a and candidate b have `left[a] . right[b]`."""

    weight: float = 0.0
    left: Matrix = _NO_VECTORS
    right: Matrix = _NO_VECTORS
    """Both are float32, and either sparse or the same dense array."""


def compute_pool_size(k: int, diversity: float) -> int:
    """Return the number of candidates to retrieve per search."""
    return max(5 * k, 50) if diversity else 2 * k + 4


def extend_lists(
    lists: TopK,
    k: int,
    search: SearchFunction,
    queries: QueryVectors,
    filters: Filters,
    group_limits: GroupLimits,
    diversity: Diversity,
    threads: int | None,
) -> None:
    """Extend each of the float64 `lists` in place, until it has `k` items or no eligible item remains."""
    size = min(compute_pool_size(k, diversity.weight), len(group_limits.membership) + 1)
    rows = np.arange(len(lists.counts))
    full_groups = np.empty((len(rows), 0), np.int32)
    while len(rows):
        active_lists = lists.select(rows)
        pool_filters = filters.select_queries(rows).with_exclusions(
            ItemSelection(active_lists.indices), ItemSelection(full_groups, group_limits.items_by_group)
        )
        pools = search(queries if len(rows) == len(queries) else queries[rows], size, pool_filters)
        full_groups = _select_from_pools(pools, k, active_lists, group_limits, diversity, threads)
        lists.place(rows, active_lists)
        unfinished = (active_lists.counts < k) & (pools.counts == size)
        rows, full_groups = rows[unfinished], full_groups[unfinished]


def _select_from_pools(
    pools: TopK, k: int, lists: TopK, group_limits: GroupLimits, diversity: Diversity, threads: int | None
) -> Array:
    """Extend `lists` from `pools`, and return the groups that reached their limit in each list."""
    n_lists, size = pools.indices.shape
    full_groups = np.full((n_lists, min(len(group_limits.limits), k * group_limits.max_groups_per_item)), -1, np.int32)

    def select_chunk(rows: slice) -> None:
        scratch = np.zeros(diversity.left.shape[1], np.float32), np.empty(size), np.empty(size, np.uint8)
        selector = get_kernels(FLOAT32).rerank.GreedySelector(
            group_limits.membership, group_limits.limits.copy(), *diversity, *scratch
        )
        items, scores, sizes = pools.select(rows)
        selector.extend_lists(items, scores.astype(FLOAT64), sizes, k, *lists.select(rows), full_groups[rows])

    run_chunks(select_chunk, n_lists, size * (20 * k if diversity.weight else 10), threads)
    return full_groups
