"""Adapters for external models and precomputed recommendation lists."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from recfast.data.ids import Ids
from recfast.data.interactions import Interactions
from recfast.errors import InputError, InputTypeError
from recfast.kernels.search.results import TopK
from recfast.runtime.validation import FLOAT32
from recfast.serving.results import Recommendations

type ItemListsByUser = Mapping[Any, Iterable[Any]]
"""Each user's item ids, best first."""


@runtime_checkable
class Recommender(Protocol):
    """The protocol that `compare` and `evaluate` require of an external model."""

    def fit(self, train: Interactions, /) -> object:
        """Fit the model on `train`."""

    def recommend(self, users: list[Any], k: int, /) -> ItemListsByUser:
        """Return up to `k` item ids for each of `users`, best first. An omitted user scores zero."""


def get_external_recommendations(source: Recommender | ItemListsByUser, users: Ids, k: int) -> Recommendations:
    """Return the lists of `source` for `users`, truncated to `k` items."""
    lists = source if isinstance(source, Mapping) else source.recommend(users[:], k)
    if not isinstance(lists, Mapping):
        raise InputTypeError(
            f"recommend must return a mapping from users to lists of items, not {type(lists).__name__}"
        )
    has_list = np.isin(np.arange(len(users)), users.find("the lists' users", list(lists), exact=True))
    if len(users) and len(lists) and not has_list.any():
        raise InputError(f"the lists contain none of the test users, such as {users[0]!r}")
    rows = [
        _truncate_list(user, lists[user], k) if is_known else [] for user, is_known in zip(users, has_list, strict=True)
    ]
    catalogue, items = Ids.encode("the lists' items", list(itertools.chain.from_iterable(rows)))
    top = TopK.empty(len(users), max(map(len, rows), default=0) or 1, FLOAT32)
    top.counts[:] = [len(row) for row in rows]
    top.indices[np.arange(top.indices.shape[1]) < top.counts[:, np.newaxis]] = items
    cold = np.zeros(len(users), np.bool_)
    if isinstance(lists, Recommendations):
        cold[has_list] = lists.cold[lists.users.find("users", users)[has_list]]
    return Recommendations(users, catalogue, top, cold)


def _truncate_list(user: object, items: Iterable[Any], k: int) -> list[Any]:
    if isinstance(items, str | set | frozenset | Mapping) or not isinstance(items, Iterable):
        raise InputTypeError(f"the list of user {user!r} must be item ids, best first, not {items!r:.60}")
    top_items = list(itertools.islice(items, k))
    if all(map(np.isscalar, top_items)) and len(set(top_items)) < len(top_items):
        raise InputError(f"the list of user {user!r} contains a duplicate item, which would count as two hits")
    return top_items
