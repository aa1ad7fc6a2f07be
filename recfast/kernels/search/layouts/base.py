"""The base class of the item layouts for top-K. Each selects a kernel for a batch by its estimated run time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from recfast.errors import InputError
from recfast.kernels.search.filters import Filters
from recfast.kernels.search.item_vectors import QueryVectors
from recfast.kernels.simd import get_kernels
from recfast.runtime.validation import FLOAT32, FLOAT64, Array

# Half the largest float: no partial sum of a dot product overflows while |q| |x| stays under it.
MAX_SCORE = {dtype: float(np.finfo(dtype).max) / 2 for dtype in (FLOAT32, FLOAT64)}


class SearchPlan(NamedTuple):
    """The plan for one batch. `search` takes a chunk's search context, and its unpacked `prepare_queries`."""

    search: Callable[..., None]
    query_cost: float
    queries_per_pass: int = 1
    kernels: Any = None


class ItemLayout[Queries: QueryVectors = Any]:
    """Item vectors in a memory layout that a search kernel can read."""

    position_to_item: Array | None = None  # None if positions are item indices
    max_item_norm = 0.0

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], is_cosine: bool, allow: Array | None) -> None:
        self.n_items, self.n_dimensions = shape
        self.dtype, self.is_cosine, self.allow_mask = dtype, is_cosine, allow
        self.kernels: Any = get_kernels(dtype).dense_topk  # the layout is specific to this build

    def plan_search(self, queries: Queries, k: int) -> SearchPlan:
        """Select the kernel for `queries` and `k`, and estimate its cost."""
        raise NotImplementedError

    def prepare_queries(self, queries: Queries, first_row: int) -> tuple[Any, ...]:
        """Validate `queries`, and return them as the arguments of a plan. Errors count rows from `first_row`."""
        return (queries,)

    @staticmethod
    def select_prepared_row(prepared: tuple[Any, ...], row: int) -> tuple[Any, ...]:
        """Return the result of `prepare_queries` for one `row` of the queries that gave `prepared`."""
        return (prepared[0][row : row + 1],)

    def apply_filters(self, filters: Filters, n_queries: int, threads: int | None) -> tuple[ItemLayout[Queries], Array]:
        """Return the layout to search under `filters`, and a bitmask of its allowed positions."""
        return self, self._allowed_bits if filters.allow is None else self._allowed_bits & self.pack_mask(filters.allow)

    @cached_property
    def _allowed_bits(self) -> Array:
        return self.pack_mask(np.ones(self.n_items, np.bool_) if self.allow_mask is None else self.allow_mask)

    def pack_mask(self, mask: Array) -> Array:
        """Pack a per-item `mask` into uint64 words, in position order. Padding bits are zero."""
        by_position = mask if self.position_to_item is None else mask.take(self.position_to_item)
        words = np.zeros(len(by_position) // 64 + 1, "<u8")
        words.view(np.uint8)[: -(-len(by_position) // 8)] = np.packbits(by_position, bitorder="little")
        return words.astype(np.uint64, copy=False)

    def _check_overflow(self, max_query_norm: float, max_item_norm: float) -> None:
        if not self.is_cosine and max_query_norm * max_item_norm > MAX_SCORE[self.dtype]:
            raise InputError(
                f"dot products of vectors with L2 norms {max_query_norm:.3g} and {max_item_norm:.3g} can overflow "
                f"{self.dtype}: scale them down"
            )
