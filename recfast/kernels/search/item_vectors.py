"""The representations of a model's item vectors, and the query type of the compound representations."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix, Matrix, gather_rows
from recfast.runtime.validation import FLOAT32, Array


class Postings(NamedTuple):
    """Sparse item vectors as an inverted index: row `d` holds the items that have an entry in dimension `d`."""

    rows: CSRMatrix


class DenseColumns(NamedTuple):
    """Dense float32 item vectors as columns, too large to repack. Column `c` is item `items[c]`; `items` ascends."""

    rows: Array
    items: Array
    n_items: int


type ScorePart = Matrix | Postings | DenseColumns
"""One term of a score. A `Matrix` has one row per item."""


class ScoreSum(NamedTuple):
    """The sum of two score parts. Its queries are `StackedQueries` with one component per part."""

    first: ScorePart
    second: ScorePart


class Blend(NamedTuple):
    """A weighted mean of scores. Its queries are `StackedQueries`: one component per member, then the mix.

    The mix is a float32 array of queries x members x (scale, shift, weight). The mean is of score x scale +
    shift, over the members that have a nonzero weight and can score the item.
    """

    members: tuple[ItemVectors, ...]
    item_weights: tuple[Array | None, ...] = ()
    """For each member, a per-item factor in [0, 1] on its weight. None or an omitted entry means 1."""


class ItemVectors(NamedTuple):
    """One vector per item, for dot products."""

    vectors: ScorePart | ScoreSum | Blend
    scoreable: Array | None = None
    """A boolean mask of the items that have a score; None for all items."""
    positive_only: bool = False
    """Whether only items with a positive score are returned."""


@dataclass(frozen=True, slots=True)
class StackedQueries:
    """The queries of a compound score. Each of `components` has one row per query."""

    components: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.components[0])

    def __getitem__(self, rows: slice | Array) -> StackedQueries:
        return StackedQueries(tuple(component[rows] for component in self.components))


type QueryVectors = Matrix | StackedQueries
"""One row per query: a matrix for a single score part, and stacked for `ScoreSum` and `Blend`."""


def get_parts(vectors: ScorePart | ScoreSum) -> tuple[ScorePart, ...]:
    """Return the one or two score parts of `vectors`."""
    return tuple(vectors) if isinstance(vectors, ScoreSum) else (vectors,)


def get_score_dtype(vectors: ScorePart | ScoreSum | Blend) -> np.dtype[Any]:
    """Return the dtype in which `vectors` is scored."""
    if isinstance(vectors, ScoreSum | Blend | DenseColumns):
        return FLOAT32
    return vectors.rows.dtype if isinstance(vectors, Postings) else vectors.dtype


def count_items(vectors: ScorePart | ScoreSum | Blend) -> int:
    """Return the number of items in `vectors`."""
    if isinstance(vectors, ScoreSum | Blend):
        return count_items(vectors.first if isinstance(vectors, ScoreSum) else vectors.members[0].vectors)
    if isinstance(vectors, Postings | DenseColumns):
        return vectors.rows.n_columns if isinstance(vectors, Postings) else vectors.n_items
    return len(vectors)


def take_items(vectors: Any, items: Array) -> Any:
    """Return the vectors of `items`, which must be ascending. `vectors` must not contain `DenseColumns`."""
    if isinstance(vectors, ScoreSum):
        return ScoreSum(*(take_items(part, items) for part in vectors))
    return Postings(vectors.rows.take_columns(items)) if isinstance(vectors, Postings) else vectors[items]


def scatter_queries(queries: QueryVectors, mask: Array) -> QueryVectors:
    """Return one row per element of `mask`: the next row of `queries` where it is true, and zeros elsewhere."""
    if len(queries) == len(mask):
        return queries
    if isinstance(queries, StackedQueries):
        return StackedQueries(tuple(scatter_queries(component, mask) for component in queries.components))
    return gather_rows(queries, np.where(mask, mask.cumsum() - 1, -1))


def is_unchanged(old: Any, new: Any) -> bool:
    """Return whether two `ItemVectors`, or parts of them, are equal. Only per-item arrays are compared by value."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, CSRMatrix):
        return old.indptr is new.indptr and old.indices is new.indices and old.data is new.data
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(is_unchanged, old, new, strict=True))
    if isinstance(old, np.ndarray):
        return old.size == len(old) and old.dtype == new.dtype and np.array_equal(old, new)
    return bool(old == new)
