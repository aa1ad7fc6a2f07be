"""Filters that restrict the items that a search may return for each query."""

from typing import NamedTuple

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.runtime.validation import Array


class ItemSelection(NamedTuple):
    """A set of items per query: the union of the rows of `sets` that its `set_indices` select.

    `set_indices` is a contiguous int32 array with a row per query, where -1 selects nothing. If `sets` is None, each
    index is an item. `sets` is never copied, so the cost of a request depends only on the rows that it selects.
    """

    set_indices: Array
    sets: CSRMatrix | None = None

    @classmethod
    def from_rows(cls, sets: CSRMatrix, rows: Array | None = None) -> ItemSelection:
        """Select row `rows[i]` of `sets` for query i; by default, row i."""
        rows = np.arange(len(sets), dtype=np.int32) if rows is None else rows
        return cls(rows.reshape(-1, 1), sets)

    def select_queries(self, queries: slice | Array) -> ItemSelection:
        """Return the selection for a subset of `queries`."""
        return ItemSelection(self.set_indices[queries], self.sets)

    def compute_mean_size(self) -> float:
        """Return the mean size of the selected sets, or infinity if a query selects none."""
        if self.sets is None or self.set_indices.min(initial=0) < 0:
            return np.inf
        return float((self.sets.indptr[self.set_indices + 1] - self.sets.indptr[self.set_indices]).mean())


class Filters(NamedTuple):
    """The filters of a search. An item must pass all of them."""

    allow: Array | None = None
    """One boolean per item, for every query."""
    excluded: tuple[ItemSelection, ...] = ()
    candidates: ItemSelection | None = None
    """One set index per query. A query whose index is -1 is not restricted."""
    positive_only: bool = False
    """Whether a score must be above zero, as in neighborhood models, where zero means no shared neighbor."""

    def select_queries(self, queries: slice | Array) -> Filters:
        """Return the filters for a subset of `queries`."""
        excluded = tuple([selection.select_queries(queries) for selection in self.excluded])
        return Filters(
            self.allow, excluded, self.candidates and self.candidates.select_queries(queries), self.positive_only
        )

    def with_exclusions(self, *selections: ItemSelection) -> Filters:
        """Return these filters, with the items of `selections` also excluded."""
        return Filters(self.allow, self.excluded + selections, self.candidates, self.positive_only)

    def with_mask(self, allow: Array) -> Filters:
        """Return these filters, with the per-item mask `allow` also applied to every query."""
        return Filters(allow if self.allow is None else allow & self.allow, *self[1:])

    def with_positive_only(self) -> Filters:
        """Return these filters, with every score also required to be above zero."""
        return Filters(self.allow, self.excluded, self.candidates, True)


NO_FILTERS = Filters()


def build_full_bitmask(n_items: int) -> Array:
    """Return a search's bitmask that allows every position, for a kernel that never visits the padding."""
    return np.full(n_items // 64 + 1, 2**64 - 1, np.uint64)
