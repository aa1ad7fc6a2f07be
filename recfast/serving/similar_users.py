"""Nearest users by cosine."""

import numpy as np

from recfast.data.ids import Ids, IdsLike
from recfast.kernels.linalg.matrices import Matrix, gather_rows
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.search.filters import Filters, ItemSelection
from recfast.kernels.search.item_vectors import ItemVectors
from recfast.kernels.search.retriever import ExactRetriever
from recfast.runtime.validation import check_integer
from recfast.serving.queries import find_distinct_ids
from recfast.serving.results import Recommendations, repeat_rows


class UserIndex:
    """The L2-normalized `vectors` of `users`. A user whose vector is zero is cold."""

    def __init__(self, users: Ids, vectors: Matrix, threads: int | None) -> None:
        self._users = users
        self._vectors, norms, _ = compute_row_norms("users", vectors, normalize=True, threads=threads)
        self._retriever = ExactRetriever(ItemVectors(self._vectors, norms > 0, positive_only=True), is_cosine=True)
        self._is_cold = np.append(norms == 0, True)  # the last is for the unknown user, -1

    def search(self, users: IdsLike | None, k: int, threads: int | None) -> Recommendations:
        """Return the `k` other users with the highest positive cosine to each of `users`."""
        ids, indices, requested_ids = find_distinct_ids("users", users, self._users)
        k = min(check_integer("k", k, 1), len(self._users) + 1)
        filters = Filters(excluded=(ItemSelection(indices[:, np.newaxis]),))
        top = self._retriever.search(gather_rows(self._vectors, indices), k, filters, threads)
        result = Recommendations(ids, self._users, top, self._is_cold[indices], None, ("user", "similar"))
        return result if requested_ids is None else repeat_rows(result, requested_ids)
