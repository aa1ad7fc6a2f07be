"""The path of every request for lists: read `RecommendationPipeline.run` from top to bottom."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.feedback.training_data import TrainingData
from recfast.kernels.indexing import argsort_by_key, factorize, is_uniform
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.search.item_vectors import ItemVectors, QueryVectors
from recfast.kernels.search.rerank import Diversity, GroupLimits, compute_pool_size, extend_lists
from recfast.kernels.search.results import TopK, allocate_top_k
from recfast.kernels.search.retriever import ExactRetriever, Retriever
from recfast.runtime.progress import open_progress_bar
from recfast.runtime.validation import FLOAT64, Array, check_choice, check_integer, check_number
from recfast.serving.cold_start import COLD_CHOICES, Cold, build_cold_error, find_cold_queries
from recfast.serving.constraints import Constraints, build_group_limits, check_max_per
from recfast.serving.diversity import build_similarity_factors
from recfast.serving.item_lists import ItemList, build_filters
from recfast.serving.queries import QueryBatch, ResolvedQueries, resolve_items, resolve_users
from recfast.serving.results import Recommendations, repeat_rows
from recfast.serving.single_queries import SingleQueries
from recfast.serving.state import ModelState

# These bound the memory of the encoded queries and of the candidate pools.
QUERIES_PER_BATCH = 32_768
CANDIDATES_PER_BATCH = 4_000_000
MAX_CACHED_VALUES = 16


class Request(NamedTuple):
    """The arguments of one request. `k` to `diversity` are those of `Model.recommend`, not yet validated."""

    resolve_ids: Callable[[Any, TrainingData], ResolvedQueries]
    ids: Any
    """The first argument of `resolve_ids`."""
    k: int
    allow: ItemList
    block: ItemList
    cold: Cold
    max_per: Mapping[str, int] | None
    diversity: float
    excludes_seen: bool
    n_reserved_slots: int
    """The number of entries of each list that are reserved for new items."""
    threads: int | None
    model_name: str
    column_names: tuple[str, str] = ("user", "item")
    """The result's column names for the query ids and the listed ids."""


class RecommendationPipeline:
    """The stages of a request for one immutable `state`. It is built once, and any number of threads may run it."""

    def __init__(
        self, state: ModelState, items: ItemFeatures | None, popularity: Array, is_listable: Array | None
    ) -> None:
        """Use `popularity` as the fallback scores, and never list an item whose flag in `is_listable` is false."""
        self.state, self._items, self._popularity, self._is_listable = state, items, popularity, is_listable
        self._data = state.data
        self._group_limits: dict[tuple[tuple[str, int], ...], GroupLimits] = {}
        self._similarity_factors: tuple[Matrix, Matrix] | None = None

    def run(self, request: Request) -> Recommendations:
        """Return the top-K lists for `request`."""
        if (result := self._run_single_query(request)) is not None:
            return result
        retriever, threads = self.state.retriever, request.threads

        # 1. Resolve ids, in the queries and in the constraints.
        query_ids, all_queries, requested_ids = request.resolve_ids(request.ids, self._data)
        all_constraints = self._build_constraints(request, query_ids, all_queries)
        k, n_queries = self._limit_k(request.k, all_constraints), len(query_ids)
        cold = check_choice("cold", request.cold, COLD_CHOICES)
        batch_size = min(QUERIES_PER_BATCH, 1 + CANDIDATES_PER_BATCH // compute_pool_size(k, all_constraints.diversity))
        if is_batched := n_queries > batch_size:
            all_top, all_is_cold = allocate_top_k(n_queries, k, retriever.dtype), np.empty(n_queries, np.bool_)

        for rows in _split_rows(n_queries, batch_size):
            batch = all_queries[rows] if is_batched else all_queries
            constraints = all_constraints.select_queries(rows) if is_batched else all_constraints

            # 2. Encode the queries. Only the warm ones get a vector.
            is_warm, vectors, shifts = queries = self.state.encode_queries(batch, threads)

            # 3. Retrieve the best items that satisfy the constraints.
            warm_constraints = constraints if len(vectors) == len(is_warm) else constraints.select_queries(is_warm)
            top = self._retrieve(retriever, vectors, k, warm_constraints, threads)
            if shifts is not None:
                np.add(top.scores, shifts[:, np.newaxis], out=top.scores)

            # 4. Fall back to popular items, under the same constraints, or leave the cold lists empty.
            is_cold = find_cold_queries(retriever, queries, top, warm_constraints, self._is_listable, threads)
            if n_cold := int(np.count_nonzero(is_cold)):
                if cold == "error":
                    cold_id = query_ids[rows.start + np.argmax(is_cold)]
                    raise build_cold_error(request.model_name, request.column_names[0], cold_id)
                top, warm_top = TopK.empty(len(is_warm), k, top.scores.dtype), top
                top.place(is_warm, warm_top)
                if cold == "popular":
                    ones, cold_constraints = np.ones((n_cold, 1)), constraints.select_queries(is_cold)
                    top.place(is_cold, self._retrieve(self._fallback, ones, k, cold_constraints, threads))

            if is_batched:
                all_top.place(rows, top)
                all_is_cold[rows] = is_cold
            else:
                all_top, all_is_cold = top, is_cold

        # 5. Map the indices back to ids.
        result = Recommendations(
            query_ids, self._data.catalogue, all_top, all_is_cold, self._items, request.column_names
        )
        return result if requested_ids is None else repeat_rows(result, requested_ids)

    def score_pairs(self, users: Array, items: Array, threads: int | None) -> Array:
        """Return the score that `run` gives each pair of indices in `users` and `items`, or NaN if it has none."""
        retriever = self.state.retriever
        distinct_users, order, indptr = _group_by_user(users, threads)
        # Each entry's data is the index of its pair.
        all_candidates = CSRMatrix(indptr, items[order], order, len(self._data.catalogue))
        all_queries = QueryBatch.from_users(self._data, distinct_users)
        scores = np.full(len(users), np.nan, retriever.dtype)
        for rows in _split_rows(len(distinct_users), QUERIES_PER_BATCH):
            is_warm, vectors, shifts = self.state.encode_queries(all_queries[rows], threads)
            candidates = all_candidates
            if len(vectors) < len(distinct_users):
                candidates = all_candidates[(rows.start + np.flatnonzero(is_warm)).astype(np.int32)]
            batch_scores = retriever.score_candidates(vectors, candidates, threads)
            if shifts is not None:
                np.add(batch_scores, np.repeat(shifts, candidates.count_row_entries()), out=batch_scores)
            scores[candidates.data] = batch_scores
        if self._is_listable is not None:
            scores[~self._is_listable[items]] = np.nan
        return scores

    def _run_single_query(self, request: Request) -> Recommendations | None:
        """Return the result of `run` through `SingleQueries`, or None if `request` needs any other stage."""
        resolve_ids, query_id, k, allow, block, cold, max_per, diversity, excludes_seen, n_reserved = request[:10]
        if type(query_id) not in (int, str):
            if not isinstance(query_id, np.integer):
                return None
            query_id = int(query_id)
        is_plain = max_per is None and type(diversity) is float and not diversity and not n_reserved
        is_valid = type(k) is int and k > 0 and type(cold) is str and cold in COLD_CHOICES
        if not is_plain or not is_valid or (queries := self._single_queries.get(resolve_ids)) is None:
            return None
        if (found := queries.search(query_id, k, allow, block, excludes_seen, request.threads)) is None:
            return None
        is_cold = np.zeros(1, np.bool_)
        return Recommendations(found[0], self._data.catalogue, found[1], is_cold, self._items, request.column_names)

    def _build_constraints(self, request: Request, query_ids: Ids, queries: QueryBatch) -> Constraints:
        diversity = request.diversity
        if type(diversity) is not float or diversity:
            diversity = check_number("diversity", diversity, at_least=0, at_most=1)
        max_per = () if request.max_per is None else check_max_per(request.max_per)
        filters = build_filters(self._data.catalogue, query_ids, request.allow, request.block)
        return Constraints(
            filters if self._is_listable is None else filters.with_mask(self._is_listable),
            self._get_group_limits(max_per) if max_per else None,
            diversity,
            request.n_reserved_slots,
            (queries.select_seen_items(),) if request.excludes_seen else (),
        )

    def _limit_k(self, k: int, constraints: Constraints) -> int:
        allow = constraints.filters.allow
        n_allowed = len(self._popularity) if allow is None else int(np.count_nonzero(allow))
        return max(1, min(check_integer("k", k, 1), n_allowed))

    def _retrieve(
        self, retriever: Retriever, vectors: QueryVectors, k: int, constraints: Constraints, threads: int | None
    ) -> TopK:
        """Search once or, with group limits, diversity or reserved slots, select greedily from candidate pools."""
        filters, n_reserved = constraints.filters.with_exclusions(*constraints.excluded), constraints.n_reserved_slots
        if constraints.group_limits is None and not constraints.diversity and not n_reserved:
            return retriever.search(vectors, k, filters, threads)
        limits, diversity = constraints.group_limits or self._no_group_limits, Diversity()
        if constraints.diversity:
            if self._similarity_factors is None:
                self._similarity_factors = build_similarity_factors(self.state.feedback, self._items, threads)
            diversity = Diversity(constraints.diversity, *self._similarity_factors)
        top, search = TopK.empty(len(vectors), k, FLOAT64), partial(retriever.search, threads=threads)
        if n_reserved:
            new_item_filters = filters.with_mask(self.state.is_new_item)
            extend_lists(top, min(n_reserved, k), search, vectors, new_item_filters, limits, diversity, threads)
        is_reserved = top.indices >= 0
        extend_lists(top, k, search, vectors, filters, limits, diversity, threads)
        if n_reserved:  # new items are ranked by score; with diversity, whose order is not by score, they go last
            order = np.lexsort((is_reserved, top.indices < 0) if constraints.diversity else (top.indices, -top.scores))
            top = TopK(np.take_along_axis(top.indices, order, 1), np.take_along_axis(top.scores, order, 1), top.counts)
        return top._replace(scores=top.scores.astype(retriever.dtype))

    def _get_group_limits(self, max_per: tuple[tuple[str, int], ...]) -> GroupLimits:
        if (limits := self._group_limits.get(max_per)) is None:
            if len(self._group_limits) >= MAX_CACHED_VALUES:
                self._group_limits.clear()
            limits = self._group_limits[max_per] = build_group_limits(self._data.catalogue, self._items, max_per)
        return limits

    @cached_property
    def _single_queries(self) -> dict[Any, SingleQueries]:
        roles = {resolve_users: "user", resolve_items: "item"}
        return {resolve: SingleQueries(self.state, role, self._is_listable) for resolve, role in roles.items()}

    @cached_property
    def _no_group_limits(self) -> GroupLimits:
        return GroupLimits.create_empty(len(self._data.catalogue))

    @cached_property
    def _fallback(self) -> Retriever:
        return ExactRetriever(ItemVectors(self._popularity[:, np.newaxis]))


def _group_by_user(users: Array, threads: int | None) -> tuple[Array, Array, Array]:
    """Return the distinct `users`, the order that groups their pairs, and the offset of each group."""
    if len(users) and is_uniform(users):
        return users[:1], np.arange(len(users), dtype=np.int32), np.array([0, len(users)], np.int64)
    distinct_users, groups = factorize(users.astype(np.int64), threads)
    return distinct_users.astype(np.int32), *argsort_by_key(groups, len(distinct_users), threads=threads)


def _split_rows(n_rows: int, batch_size: int) -> Iterable[slice]:
    """Return at least one slice, with a progress bar if there are several."""
    return (slice(0, n_rows),) if n_rows <= batch_size else _iter_with_progress(n_rows, batch_size)


def _iter_with_progress(n_rows: int, batch_size: int) -> Iterator[slice]:
    with open_progress_bar(-(-n_rows // batch_size)) as advance:
        for start in range(0, n_rows, batch_size):
            yield slice(start, start + batch_size)
            advance()
