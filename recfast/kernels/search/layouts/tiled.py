"""The float32 item layout for compound scores: sums of parts, dense columns, and blends of members."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from recfast.errors import InputError
from recfast.kernels.linalg.conversion import as_matrix, as_sparse
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix, allocate_aligned, to_dense
from recfast.kernels.search.item_vectors import (
    Blend,
    DenseColumns,
    ItemVectors,
    Postings,
    QueryVectors,
    ScorePart,
    StackedQueries,
    count_items,
    get_parts,
)
from recfast.kernels.search.layouts.base import ItemLayout, SearchPlan
from recfast.kernels.search.layouts.dense import pack_panels
from recfast.kernels.search.layouts.sparse import estimate_postings_cost
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_chunks
from recfast.runtime.validation import FLOAT32, Array

MAX_SLOTS = 48
MAX_DIMENSIONS_FOR_LANES = 1 << 17  # the lane table takes 192 bytes per dimension

type PartLayout = Array | Postings | DenseColumns


class PartLayouts:
    """The layouts of score parts, by the identity of each part, so that an updated blend can keep them."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[ScorePart, PartLayout]] = {}

    def get_layout(self, part: ScorePart, threads: int | None) -> PartLayout:
        """Return the layout of `part`, which the first call builds."""
        if (entry := self._entries.get(id(part))) is None:
            entry = self._entries[id(part)] = part, _build_part_layout(part, threads)
        return entry[1]

    def select_parts(self, parts: Iterable[ScorePart]) -> PartLayouts:
        """Return a copy with only the layouts of `parts`."""
        selected = PartLayouts()
        selected._entries = {key: self._entries[key] for key in map(id, parts) if key in self._entries}
        return selected


class MemberLayout:
    """The parts of one member's score, each in a layout for the tiled kernel."""

    def __init__(
        self,
        items: ItemVectors,
        threads: int | None,
        item_weights: Array | None = None,
        cache: PartLayouts | None = None,
    ) -> None:
        assert not isinstance(items.vectors, Blend)
        self.kernels = get_kernels(FLOAT32).blend
        self.n_items, self.positive_only = count_items(items.vectors), items.positive_only
        self.layouts = [(cache or PartLayouts()).get_layout(part, threads) for part in get_parts(items.vectors)]
        self._prefers_whole_rows = all(  # one dense column, such as popularity, gains nothing from a batch
            isinstance(layout, Postings) or (isinstance(layout, np.ndarray) and layout.shape[1] == 1)
            for layout in self.layouts
        )
        self.scoreable = np.zeros((self.n_items // 64 + 1) * 64, np.float32)
        self.scoreable[: self.n_items] = 1 if items.scoreable is None else items.scoreable
        if item_weights is not None:
            self.scoreable[: self.n_items] *= item_weights
        self._n_scoreable = int(np.count_nonzero(self.scoreable))
        self._item_rows = None
        if isinstance(items.vectors, CSRMatrix) and items.vectors.n_columns <= MAX_DIMENSIONS_FOR_LANES:
            self._item_rows = as_sparse("items", items.vectors, FLOAT32)

    def get_max_slots(self, queries: QueryVectors) -> int:
        """Return the queries per tile: 1 for postings, which are fastest on whole score rows, or else `MAX_SLOTS`."""
        return 1 if self._prefers_whole_rows and not self._should_use_lanes(queries) else MAX_SLOTS

    def estimate_cost(self, queries: QueryVectors) -> float:
        """Return the estimated nanoseconds per query."""
        return self.n_items / 10 + min(self._estimate_layouts_cost(queries), self._estimate_lanes_cost(len(queries)))

    def bind_queries(self, queries: QueryVectors, mix: Array | None = None, next_member: Any = None) -> Any:
        """Return the compiled member for one chunk of `queries`, with its `mix`, linked to `next_member`."""
        parts = [self._bind_part(*pair) for pair in self._zip_parts(queries)]
        return self.kernels.Member(parts, self.scoreable, self.positive_only, mix, next_member)

    def compute_moments(self, queries: QueryVectors, threads: int | None) -> Array:
        """Return queries x (mean, standard deviation) of each query's scores, over the scoreable items."""
        moments, n_scoreable = np.zeros((len(queries), 2)), self._n_scoreable

        def compute_chunk(rows: slice) -> None:
            self.kernels.compute_moments(self.bind_queries(queries[rows]), n_scoreable, MAX_SLOTS, moments[rows])

        if n_scoreable and len(moments) == 1:
            self.kernels.compute_moments(self.bind_queries(queries), n_scoreable, 1, moments)
        elif n_scoreable and len(moments):
            run_chunks(compute_chunk, len(moments), self.estimate_cost(queries), threads, MAX_SLOTS)
        return moments

    def _estimate_layouts_cost(self, queries: QueryVectors) -> float:
        total = 0.0
        for layout, component in self._zip_parts(queries):
            if isinstance(layout, Postings):
                total += estimate_postings_cost(layout.rows.indptr, self.n_items, component)
            else:
                products_per_ns = 10 if isinstance(layout, DenseColumns) else 100
                total += component.size / len(component) * self.n_items / products_per_ns
        return total

    def _estimate_lanes_cost(self, n_queries: int) -> float:
        if self._item_rows is None or n_queries < 2:
            return np.inf
        per_pass = 1.5 * self._item_rows.size + 20 * self.n_items
        return (per_pass * -(-n_queries // MAX_SLOTS) + 5 * self._item_rows.n_columns) / n_queries

    def _should_use_lanes(self, queries: QueryVectors) -> bool:
        cost = self._estimate_lanes_cost(len(queries))
        return cost < np.inf and cost < self._estimate_layouts_cost(queries)

    def _zip_parts(self, queries: QueryVectors) -> list[tuple[PartLayout, Matrix]]:
        components = queries.components if isinstance(queries, StackedQueries) else [queries]
        return list(zip(self.layouts, components, strict=True))

    def _bind_part(self, layout: PartLayout, queries: Matrix) -> Any:
        if queries.dtype != FLOAT32 or not (isinstance(queries, CSRMatrix) or queries.flags.carray):
            queries = as_matrix("queries", queries, FLOAT32)
        width = layout.shape[1] if isinstance(layout, np.ndarray) else len(layout.rows)
        if queries.shape[1] != width:
            raise InputError(f"queries have {queries.shape[1]:,} dimensions but items have {width:,}")
        if isinstance(layout, np.ndarray):
            return self.kernels.PanelPart(layout, to_dense(queries))
        assert isinstance(queries, CSRMatrix)
        if isinstance(layout, DenseColumns):
            return self.kernels.DenseColumnsPart(layout.rows, layout.items, queries)
        if self._item_rows is not None and self._should_use_lanes(queries):
            return self.kernels.LanesPart(self._item_rows, allocate_aligned((width, MAX_SLOTS), FLOAT32), queries)
        return self.kernels.PostingsPart(layout.rows, queries)


class TiledLayout(ItemLayout[QueryVectors]):
    """A layout that sums the parts into a cache-sized tile of scores, and passes each tile to the collector."""

    def __init__(self, items: ItemVectors, threads: int | None, cache: PartLayouts | None = None) -> None:
        self._is_blend = isinstance(items.vectors, Blend)
        members, item_weights = items.vectors if isinstance(items.vectors, Blend) else Blend((items,))
        self._members = [
            MemberLayout(member, threads, weights, cache) for member, weights in zip_longest(members, item_weights)
        ]
        super().__init__((self._members[0].n_items, 0), FLOAT32, False, items.scoreable)
        self.kernels = self._members[0].kernels

    def plan_search(self, queries: QueryVectors, k: int) -> SearchPlan:
        """Plan one pass over the tiles per block of `queries`."""
        if len(queries) == 1:
            return SearchPlan(partial(self._search, max_slots=1), 1.0)
        cost = sum(map(MemberLayout.estimate_cost, self._members, self._split_by_member(queries), strict=True))
        return SearchPlan(self._search, cost, MAX_SLOTS)

    def _split_by_member(self, queries: QueryVectors) -> Sequence[QueryVectors]:
        return queries.components[:-1] if self._is_blend and isinstance(queries, StackedQueries) else [queries]

    def _search(self, context: Any, queries: QueryVectors, max_slots: int | None = None) -> None:
        first = None
        if self._is_blend and isinstance(queries, StackedQueries):
            *member_queries, mix = queries.components
            for index in reversed(range(len(self._members))):
                first = self._members[index].bind_queries(member_queries[index], mix[:, index], first)
        else:
            first = self._members[0].bind_queries(queries)
        member_slots = map(MemberLayout.get_max_slots, self._members, self._split_by_member(queries), strict=True)
        self.kernels.search_tiles(context, first, max_slots or max(member_slots))


def _build_part_layout(part: ScorePart, threads: int | None) -> PartLayout:
    if isinstance(part, DenseColumns):
        return part
    if isinstance(part, Postings | CSRMatrix):
        return Postings(
            as_sparse("items", part.rows if isinstance(part, Postings) else part.transpose(threads), FLOAT32)
        )
    return pack_panels(to_dense(as_matrix("items", part, FLOAT32)), np.arange(len(part), dtype=np.int32), threads)
