"""Layouts of dense items for top-K search."""

from functools import cached_property
from typing import Any

import numpy as np

from recfast.kernels.linalg.matrices import INT32, Matrix, allocate_aligned, to_dense
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.search.filters import Filters
from recfast.kernels.search.layouts.base import ItemLayout, SearchPlan
from recfast.kernels.simd import get_kernels, has_int8_kernels
from recfast.runtime.parallel import run_chunks
from recfast.runtime.validation import FLOAT32, Array

MIN_QUERIES_FOR_REPACKING = 4096
NORM_SORT_THRESHOLD = 512
CANDIDATE_COST = 32  # cost of scoring one item on its own, relative to one item in a tile
# int8 screening is faster from this dimension count, and from this many items per result.
MIN_DIMENSIONS_FOR_SCREENING, MIN_ITEMS_PER_RESULT_FOR_SCREENING = 24, 128
SCREENING_NORM_RANGE = 1e-12, 1e12  # within this range, no bound overflows or underflows


class DenseLayout(ItemLayout[Matrix]):
    """The base of the layouts whose kernels take dense queries and their L2 norms."""

    def prepare_queries(self, queries: Matrix, first_row: int) -> tuple[Array, Array]:
        """Return the dense queries, normalized for the cosine, and their norms."""
        dense, norms, max_norm = compute_row_norms(
            "queries", to_dense(queries), normalize=self.is_cosine, first_row=first_row, threads=1
        )
        self._check_overflow(max_norm, self.max_item_norm)
        return dense, np.sign(norms) if self.is_cosine else norms

    @staticmethod
    def select_prepared_row(prepared: tuple[Any, ...], row: int) -> tuple[Array, Array]:
        """Return views of one `row`."""
        return prepared[0][row : row + 1], prepared[1][row : row + 1]


class DenseRowLayout(DenseLayout):
    """Row-major dense items, for batches too small to amortize packing."""

    def __init__(self, items: Array, is_cosine: bool, allow: Array | None) -> None:
        super().__init__(items.shape, items.dtype, is_cosine, allow)
        self._items = items

    def plan_search(self, queries: Matrix, k: int) -> SearchPlan:
        """Plan one pass over the rows per block of `queries`."""
        return SearchPlan(self._search, self.n_items * self.n_dimensions / 50, max(1, len(queries) // 2))

    def _search(self, context: Any, queries: Array, query_norms: Array) -> None:
        max_item_norm = self.kernels.search_rows(context, queries, query_norms, self._items, self.is_cosine)
        if max_item_norm == np.inf:
            compute_row_norms("items", self._items)  # raises an error that reports the row
        self._check_overflow(float(query_norms.max()), max_item_norm)
        self.max_item_norm = max_item_norm


class DenseLanesLayout(DenseLayout):
    """Row-major dense items, for one batch that fills the SIMD lanes but does not amortize packing the items."""

    def __init__(self, items: Array, is_cosine: bool, allow: Array | None, threads: int | None) -> None:
        super().__init__(items.shape, items.dtype, is_cosine, allow)
        self._items, _, max_norm = compute_row_norms("items", items, normalize=is_cosine, threads=threads)
        self.max_item_norm = 1.0 if is_cosine else max_norm

    def plan_search(self, queries: Matrix, k: int) -> SearchPlan:
        """Plan one pass over the rows per panel of `queries`."""
        return SearchPlan(self._search, self.n_items * (4 + self.n_dimensions) / 50, self.kernels.ITEMS_PER_PANEL)

    def _search(self, context: Any, queries: Array, query_norms: Array) -> None:
        self.kernels.search_lanes(context, queries, self._items)


class DensePanelLayout(DenseLayout):
    """Dense items, packed lazily into float or int8 panels for a register tile. It shares the memory of `items`.

    For dot products, items are sorted by descending L2 norm, so that a search can stop early. With `is_normalized`,
    they are already L2-normalized for the cosine.
    """

    def __init__(
        self, items: Array, is_cosine: bool, allow: Array | None, threads: int | None, is_normalized: bool = False
    ) -> None:
        super().__init__(items.shape, items.dtype, is_cosine, allow)
        self._items, norms, self.max_item_norm = compute_row_norms(
            "items", items, normalize=is_cosine and not is_normalized, threads=threads
        )
        self._threads, self._order = threads, np.arange(self.n_items, dtype=np.int32)
        self._item_to_position: Array | None = None
        self.max_item_norm = 1.0 if is_cosine else self.max_item_norm
        self._norm_bounds = np.full(self.n_items, self.max_item_norm)
        if not is_cosine and self.n_items > NORM_SORT_THRESHOLD and norms.min() < 0.99 * self.max_item_norm:
            self._set_order(np.argsort(-norms).astype(np.int32))
            self._norm_bounds = norms[self._order]
        self._panel_norm_bounds = self._norm_bounds[:: self.kernels.ITEMS_PER_PANEL].copy()
        self._int8_kernels: Any = get_kernels(FLOAT32).byte_topk if self._supports_screening() else None

    def __reduce__(self) -> tuple[Any, ...]:
        return DensePanelLayout, (self._items, self.is_cosine, self.allow_mask, self._threads, True)

    def apply_filters(self, filters: Filters, n_queries: int, threads: int | None) -> tuple[ItemLayout[Matrix], Array]:
        """Use a candidate layout for short candidate lists, or repack only the allowed items for a large batch."""
        allow = filters.allow
        if (
            filters.candidates is not None
            and (n_candidates := filters.candidates.compute_mean_size()) * CANDIDATE_COST < self.n_items
        ):
            return DenseCandidateLayout(self, n_candidates).apply_filters(filters, n_queries, threads)
        if allow is None or n_queries < MIN_QUERIES_FOR_REPACKING or np.count_nonzero(allow) > 0.9 * len(allow):
            return super().apply_filters(filters, n_queries, threads)
        allowed_positions, subset = np.flatnonzero(allow[self._order]), object.__new__(DensePanelLayout)
        vars(subset).update(vars(self))
        subset._set_order(self._order[allowed_positions])
        subset._panel_norm_bounds = self._norm_bounds[allowed_positions[:: self.kernels.ITEMS_PER_PANEL]]
        for attribute in ("_float_panels", "_int8_panels"):
            vars(subset).pop(attribute, None)
        return subset, subset.pack_mask(allow if self.allow_mask is None else self.allow_mask)

    def plan_search(self, queries: Matrix, k: int) -> SearchPlan:
        """Plan one pass over the panels per block of `queries`."""
        cost = len(self._order) * (1 + self.n_dimensions) / 100
        max_screened_k = len(self._order) // MIN_ITEMS_PER_RESULT_FOR_SCREENING
        if self._int8_kernels is None or k > min(max_screened_k, self._int8_kernels.MAX_K):
            self._float_panels  # noqa: B018  # pack before the worker threads start
            return SearchPlan(self._search_float_panels, 300 + cost, 6)
        self._int8_panels  # noqa: B018
        return SearchPlan(self._search_int8_panels, 1000 + cost / 3, 12, self._int8_kernels)

    def _supports_screening(self) -> bool:
        return (
            self.dtype == FLOAT32
            and has_int8_kernels()
            and MIN_DIMENSIONS_FOR_SCREENING <= self.n_dimensions <= get_kernels(FLOAT32).byte_topk.MAX_DIMENSIONS
            and SCREENING_NORM_RANGE[0] < self.max_item_norm < SCREENING_NORM_RANGE[1]
        )

    def _set_order(self, position_to_item: Array) -> None:
        self.position_to_item = self._order = position_to_item
        # An omitted item maps to the padding after the last position.
        self._item_to_position = np.full(self.n_items, len(position_to_item), np.int32)
        self._item_to_position[position_to_item] = np.arange(len(position_to_item))

    def _search_float_panels(self, context: Any, queries: Array, query_norms: Array) -> None:
        self.kernels.search_panels(context, queries, query_norms, *self._float_panels)

    def _search_int8_panels(self, context: Any, queries: Array, query_norms: Array) -> None:
        budget = int(len(self._order) / CANDIDATE_COST)
        if not self._int8_kernels.search_int8_panels(context, queries, query_norms, budget, *self._int8_panels):
            self.kernels.search_panels(
                self.kernels.SearchContext(*context.arrays), queries, query_norms, *self._float_panels
            )

    @cached_property
    def _float_panels(self) -> tuple[Any, ...]:
        panels = pack_panels(self._items, self._order, self._threads)
        return panels, self._panel_norm_bounds, self.position_to_item, self._item_to_position

    @cached_property
    def _int8_panels(self) -> tuple[Any, ...]:
        per_panel, order = self.kernels.ITEMS_PER_PANEL, self._order
        panels = allocate_aligned((len(self._panel_norm_bounds), -(-self.n_dimensions // 4), per_panel), INT32)
        scales = allocate_aligned((len(panels) * per_panel,), FLOAT32)

        def pack_chunk(panel_slice: slice) -> Any:
            positions = slice(panel_slice.start * per_panel, panel_slice.stop * per_panel)
            return self._int8_kernels.pack_int8_panels(
                self._items, order[positions], panels[panel_slice], scales[positions]
            )

        max_norm, max_error = np.max(
            run_chunks(pack_chunk, len(panels), per_panel * (30 + self.n_dimensions / 4), self._threads), axis=0
        )
        ordering = self._panel_norm_bounds, self.position_to_item, self._item_to_position
        return self._items, panels, scales, max_norm, max_error, *ordering


class DenseCandidateLayout(DenseLayout):
    """Dense items, for one batch in which each query has a short candidate list."""

    def __init__(self, packed: DensePanelLayout, n_candidates: float) -> None:
        super().__init__((packed.n_items, packed.n_dimensions), packed.dtype, packed.is_cosine, packed.allow_mask)
        self._items, self.max_item_norm, self._n_candidates = packed._items, packed.max_item_norm, n_candidates

    def plan_search(self, queries: Matrix, k: int) -> SearchPlan:
        """Plan one chain of multiply-adds per candidate."""
        return SearchPlan(self._search, 300 + self._n_candidates * (3 + self.n_dimensions / 6))

    def _search(self, context: Any, queries: Array, query_norms: Array) -> None:
        self.kernels.search_candidates(context, queries, query_norms, self._items, self.max_item_norm)


def pack_panels(items: Array, order: Array, threads: int | None) -> Array:
    """Pack the rows `order` of `items` into an array of panels x dimensions x items."""
    kernels = get_kernels(items.dtype).dense_topk
    per_panel, width = kernels.ITEMS_PER_PANEL, items.shape[1]
    panels = allocate_aligned((-(-len(order) // per_panel), width, per_panel), items.dtype)

    def pack_chunk(panel_slice: slice) -> None:
        kernels.pack_panels(
            items, order[panel_slice.start * per_panel : panel_slice.stop * per_panel], panels[panel_slice]
        )

    run_chunks(pack_chunk, len(panels), per_panel * (3 + width * 0.6), threads)
    return panels
