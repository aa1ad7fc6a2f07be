"""A short path for the commonest request: the list of one known user or item, without reranking.

All queries are encoded and validated once, so a request is an id lookup and one kernel call. The results are those of
`RecommendationPipeline.run`, which serves every request that this path declines.
"""

import numpy as np

from recfast.data.ids import Id, Ids, find_exact_id
from recfast.errors import InputError, LimitError
from recfast.kernels.search.filters import ItemSelection
from recfast.kernels.search.results import TopK
from recfast.kernels.search.retriever import ExactRetriever, PreparedQueries
from recfast.runtime.validation import Array
from recfast.serving.item_lists import ItemList, build_filters
from recfast.serving.queries import QueryBatch
from recfast.serving.state import ModelState

PAIRS_PER_REQUEST = 20_000  # encoding this many costs as much as the short path saves in one request
# A declined request is parsed again, which an iterator would not survive.
REUSABLE_LIST_TYPES = (type(None), list, tuple, set, frozenset, range, np.ndarray)


class SingleQueries:
    """The encoded queries of all users, or of all items, of one state."""

    def __init__(self, state: ModelState, role: str, is_listable: Array | None) -> None:
        """Serve the queries of `role`, "user" or "item", once enough requests have come to amortize encoding them."""
        self._state, self._role, self._is_listable, data = state, role, is_listable, state.data
        self._ids, self._catalogue = data.users if role == "user" else data.catalogue, data.catalogue
        self._seen_items = data.matrix if role == "user" else None
        self._n_requests_to_skip = 1 + (data.matrix.size + 16 * len(self._ids)) // PAIRS_PER_REQUEST
        self._is_supported = role in state.STORED_QUERIES and isinstance(state.retriever, ExactRetriever)
        self._queries: PreparedQueries | None = None

    def search(
        self, query_id: Id, k: int, allow: ItemList, block: ItemList, excludes_seen: bool, threads: int | None
    ) -> tuple[Ids, TopK] | None:
        """Return the ids of the request and its list; or None if it is cold, or needs the whole pipeline."""
        if type(allow) not in REUSABLE_LIST_TYPES or type(block) not in REUSABLE_LIST_TYPES:
            return None
        if (queries := self._queries or self._prepare_queries(threads)) is None:
            return None
        index = find_exact_id(self._ids, query_id)
        if (row := self._rows.item(index)) < 0:
            return None
        query_ids = Ids(np.array([query_id], self._id_dtype))
        seen = ItemSelection(self._indices[index : index + 1], self._seen_items)
        allowed, n_allowed = self._allowed, self._n_allowed
        if allow is not None or block is not None:
            filters = build_filters(self._catalogue, query_ids, allow, block)
            mask = (filters if self._is_listable is None else filters.with_mask(self._is_listable)).allow
            assert mask is not None
            allowed, n_allowed = queries.pack_mask(mask), int(np.count_nonzero(mask))
        top = queries.search(row, max(1, min(k, n_allowed)), allowed, (seen,) if excludes_seen else ())
        if self._shifts is not None:
            np.add(top.scores, self._shifts[row : row + 1], out=top.scores)
        return (query_ids, top) if top.counts.item() else None

    def _prepare_queries(self, threads: int | None) -> PreparedQueries | None:
        """Encode all queries if that is due. A race only repeats the work, since `_queries` is assigned last."""
        self._n_requests_to_skip -= 1
        if not self._is_supported or self._n_requests_to_skip >= 0:
            return None
        state, indices = self._state, np.arange(len(self._ids), dtype=np.int32)
        by_role = (indices, None) if self._role == "user" else (None, indices)
        assert isinstance(state.retriever, ExactRetriever)
        try:
            batch = QueryBatch(state.data.user_items, state.data.sequences, *by_role)
            is_warm, vectors, self._shifts = state.encode_queries(batch, threads)
            queries = PreparedQueries(state.retriever, vectors, threads)
        except InputError, LimitError:  # one invalid query, or too little memory, must not fail the other requests
            self._is_supported = False
            return None
        self._rows = np.append(np.where(is_warm, is_warm.cumsum() - 1, -1), -1)  # the last is for an unknown id
        self._indices, self._id_dtype = indices[:, np.newaxis], object if self._ids.are_strings else np.int64
        self._allowed = queries.pack_mask(self._is_listable)
        self._n_allowed = len(self._catalogue) if self._is_listable is None else int(self._is_listable.sum())
        self._queries = queries
        return queries
