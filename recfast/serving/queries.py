"""The first stage of a request: from the caller's ids and histories to a `QueryBatch` of indices."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recfast.data.ids import Ids, IdsLike, as_ids
from recfast.data.interactions import Interactions
from recfast.data.pairs import aggregate_events, align_rating_column, drop_ignored_events, has_ratings
from recfast.errors import InputError
from recfast.feedback.sequences import UserSequences
from recfast.feedback.time_decay import to_numeric_times
from recfast.feedback.training_data import TrainingData
from recfast.feedback.user_items import UserItemMatrix
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.filters import ItemSelection
from recfast.runtime.validation import FLOAT32, Array

BASKET_KEY = "the basket"
"""The id of the one query of a request for a list of items."""
_BASKET_IDS = Ids(np.array([BASKET_KEY], dtype=object))


class QueryBatch:
    """The input of `ModelState.encode_queries`: training users, passed histories, or single items.

    Every batch has one history per query. Those of training users and of items are built only on request, because
    a model with trained user or item vectors does not read them.
    """

    __slots__ = ("_sequences", "_user_items", "item_indices", "user_indices")

    def __init__(
        self,
        user_items: UserItemMatrix,
        sequences: UserSequences | None = None,
        user_indices: Array | None = None,
        item_indices: Array | None = None,
    ) -> None:
        """With int32 `user_indices` or `item_indices` (-1 if unknown), the first two are those of the training data."""
        self._user_items, self._sequences = user_items, sequences
        self.user_indices, self.item_indices = user_indices, item_indices

    @classmethod
    def from_users(cls, data: TrainingData, user_indices: Array) -> QueryBatch:
        """Return the batch of the training users at `user_indices`."""
        return cls(data.user_items, data.sequences, user_indices)

    def __len__(self) -> int:
        indices = self.item_indices if self.user_indices is None else self.user_indices
        return len(self._user_items if indices is None else indices)

    def __getitem__(self, rows: slice) -> QueryBatch:
        if self.user_indices is not None:
            return QueryBatch(self._user_items, self._sequences, self.user_indices[rows])
        if self.item_indices is not None:
            return QueryBatch(self._user_items, self._sequences, None, self.item_indices[rows])
        return QueryBatch(self._user_items[rows], None if self._sequences is None else self._sequences[rows])

    def get_user_items(self) -> UserItemMatrix:
        """Return the history of each query as a row. That of an item is a basket of that item."""
        if self.item_indices is not None:
            n_items = self._user_items.matrix.n_columns
            return UserItemMatrix(CSRMatrix.from_one_hot(self.item_indices, n_items, FLOAT32), False)
        return self._user_items if self.user_indices is None else self._user_items[self.user_indices]

    def get_sequences(self) -> UserSequences:
        """Return the history of each query in time order. Only a model with `needs_sequences` may call this."""
        assert self._sequences is not None
        if self.item_indices is not None:
            matrix = self.get_user_items().matrix
            return UserSequences(matrix.indptr, matrix.indices, np.ones(matrix.size), np.zeros(matrix.size))
        return self._sequences if self.user_indices is None else self._sequences[self.user_indices]

    def select_seen_items(self) -> ItemSelection:
        """Return the items of each query's history, without copying them."""
        if self.item_indices is not None:
            return ItemSelection(self.item_indices[:, np.newaxis])
        return ItemSelection.from_rows(self._user_items.matrix, self.user_indices)


class ResolvedQueries(NamedTuple):
    """The distinct queries of a request."""

    ids: Ids
    batch: QueryBatch
    requested_ids: Array | None = None
    """The ids as they were requested, if any is repeated."""


def resolve_users(users: IdsLike | None, data: TrainingData) -> ResolvedQueries:
    """Resolve the ids of training `users`; None is all of them."""
    ids, indices, requested_ids = find_distinct_ids("users", users, data.users)
    return ResolvedQueries(ids, QueryBatch(data.user_items, data.sequences, indices), requested_ids)


def resolve_items(items: IdsLike, data: TrainingData) -> ResolvedQueries:
    """Resolve the ids of `items`, each of which is one query."""
    ids, indices, requested_ids = find_distinct_ids("items", items, data.catalogue)
    return ResolvedQueries(ids, QueryBatch(data.user_items, data.sequences, None, indices), requested_ids)


def resolve_histories(
    needs_times: bool, threads: int | None, events: Interactions, data: TrainingData
) -> ResolvedQueries:
    """Resolve `events` to one query for each of their users. Items that are not in the catalogue are dropped."""
    if data.mean_rating is None:
        if has_ratings(events):
            raise InputError("the history has ratings, but the model was fitted without any", hint="omit the ratings")
        events = align_rating_column(events, False)
    items = data.catalogue.find("the history", events.catalogue)[events.item_index]
    known_events = drop_ignored_events(replace(events, catalogue=data.catalogue, item_index=items).select(items >= 0))
    matrix, times, _ = aggregate_events(known_events, threads)
    times = to_numeric_times(times) if needs_times and times is not None and data.check_times(events) else None
    sequences = None if data.sequences is None else UserSequences.from_interactions(known_events)
    return ResolvedQueries(
        events.users, QueryBatch(UserItemMatrix(matrix, events.ratings is not None, times), sequences)
    )


def resolve_basket(
    ratings: Any, weights: Any, times: Any, needs_times: bool, items: IdsLike, data: TrainingData
) -> ResolvedQueries:
    """Resolve one history of `items` to a query whose id is `BASKET_KEY`. Without `times`, they are oldest first."""
    item_ids = as_ids("history", items)
    if len(item_ids) and (ratings is not None or weights is not None or times is not None):
        if times is None and data.sequences is not None:
            times, needs_times = np.arange(len(item_ids)), False
        events = Interactions.from_arrays(np.zeros(len(item_ids), np.int64), item_ids, ratings, weights, times)
        return ResolvedQueries(_BASKET_IDS, resolve_histories(needs_times, 1, events, data).batch)
    indices = data.catalogue.find("the history", item_ids)
    sequences = None if data.sequences is None else UserSequences.from_items(indices[indices >= 0])
    indices.sort()
    indices = indices[indices.searchsorted(0) :]
    amounts = np.ones(len(indices), np.float32)
    if np.count_nonzero(indices[1:] == indices[:-1]):
        indices, counts = np.unique(indices, return_counts=True)
        amounts = counts.astype(np.float32)
    matrix = CSRMatrix(np.array([0, len(indices)], np.int64), indices, amounts, data.matrix.n_columns)
    return ResolvedQueries(_BASKET_IDS, QueryBatch(UserItemMatrix(matrix, False), sequences))


def find_distinct_ids(name: str, requested: IdsLike | None, known: Ids) -> tuple[Ids, Array, Array | None]:
    """Return the distinct `requested` ids (None is all); their indices in `known`; and all, if any is repeated."""
    if requested is None or requested is known:
        return known, np.arange(len(known), dtype=np.int32), None
    requested = as_ids(name, requested)
    ids = Ids(requested.copy()) if len(requested) < 2 else Ids.without_repeats(name, requested)
    return ids, known.find(name, ids.values), None if len(ids) == len(requested) else requested


def resolve_pairs(user_ids: Array, item_ids: Array, data: TrainingData) -> tuple[Array, Array]:
    """Return the user index and item index of each pair. One id on either side pairs with all of the other."""
    if len(user_ids) != len(item_ids) and 1 not in (len(user_ids), len(item_ids)):
        raise InputError(f"there are {len(user_ids):,} users and {len(item_ids):,} items: pass one of each per pair")
    users, items = data.users.find("users", user_ids), data.catalogue.find("items", item_ids)
    if len(users) == len(items):
        return users, items
    return (users.repeat(len(items)), items) if len(users) == 1 else (users, items.repeat(len(users)))
