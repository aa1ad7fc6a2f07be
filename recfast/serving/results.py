"""The results of `recommend`, `recommend_for`, `similar_items` and `similar_users`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.frames import to_frame
from recfast.data.ids import Id, Ids
from recfast.data.writers import DictionaryColumn, write_table
from recfast.errors import UnknownIdError
from recfast.kernels.search.results import TopK
from recfast.runtime.atomic_file import PathLike
from recfast.runtime.validation import Array

ROWS_PER_BATCH = 250_000


class RankedItems(list[Id]):
    """Item ids in rank order, with their `scores`. `is_fallback` is true if they are the popularity fallback."""

    def __init__(self, items: list[Id], scores: list[float], is_fallback: bool) -> None:
        super().__init__(items)
        self.scores, self.is_fallback = scores, is_fallback


class Recommendations(Mapping[Id, list[Id]]):
    """A mapping from each requested user to item ids in rank order. A list is never padded, so it may be empty.

    As arrays: row `n` of `top` is the list of `users[n]`, as indices into `catalogue`, and `cold[n]` is true if the
    model could not score that user. For similar items or users, `users` holds the query ids. An id that was requested
    twice has two rows in these arrays, and one list in the mapping, frames and files.
    """

    _distinct: Recommendations | None = None  # the same lists without repeated rows, if there are any

    def __init__(
        self,
        users: Ids,
        catalogue: Ids,
        top: TopK,
        cold: Array,
        items: ItemFeatures | None = None,
        column_names: tuple[str, str] = ("user", "item"),
    ) -> None:
        self.users, self.catalogue, self.top, self.cold = users, catalogue, top, cold
        self._items, self._column_names = items, column_names

    def __getitem__(self, user: Id) -> list[Id]:
        row = self._find_row(user)
        items: list[Id] = self.catalogue.take(self.top.indices[row, : self.top.counts.item(row)]).tolist()
        return items

    def __iter__(self) -> Iterator[Id]:
        return iter((self._distinct or self).users)

    def __len__(self) -> int:
        return len((self._distinct or self).users)

    def scores(self, user: Id) -> list[float]:
        """Return the scores of the list of `user`. In a fallback list, they are user counts."""
        row = self._find_row(user)
        scores: list[float] = self.top.scores[row, : self.top.counts.item(row)].tolist()
        return scores

    def is_fallback(self, user: Id) -> bool:
        """Return whether the list of `user` is the popularity fallback for a cold user."""
        row = self._find_row(user)
        return bool(self.cold[row] and self.top.counts[row])

    def to_frame(self, backend: str | None = None, *, titles: bool = False) -> Any:
        """Return one row per recommendation: user, rank (from 1), item, score and source ("model" or "fallback").

        Args:
            backend: "pandas", "polars" or "pyarrow"; by default the first of those that is installed.
            titles: Whether to add a title column, if the model's items have titles.
        """
        columns = _build_columns(self, slice(None), titles)
        return to_frame({name: np.asarray(column) for name, column in columns.items()}, backend)

    def save(self, path: PathLike, *, titles: bool = True, escape_formulas: bool = True) -> None:
        """Write the rows of `to_frame` atomically to `path`, as CSV, TSV, JSON Lines or Parquet by its suffix.

        Args:
            path: The output file.
            titles: Whether to add a title column, if the model's items have titles.
            escape_formulas: In CSV and TSV, whether to prefix an apostrophe to text that a spreadsheet would evaluate.
        """
        write_table(iter_column_batches(self, titles), path, escape_formulas=escape_formulas)

    def __repr__(self) -> str:
        n_cold = np.count_nonzero((self._distinct or self).cold)
        return f"Recommendations({len(self):,} {self._column_names[0]}s, {n_cold:,} of them cold)"

    def _find_row(self, user: Id) -> int:
        if len(self.cold) == 1 and type(user) in (int, str) and self.users.values.item(0) == user:
            return 0
        row = self.users.position(user)
        if row < 0:
            raise UnknownIdError(f"{self._column_names[0]} {user!r} is not among the requested ids")
        return row


def repeat_rows(result: Recommendations, ids: Array) -> Recommendations:
    """Return the lists of `result` with one array row for each of `ids`, which may repeat."""
    rows = result.users.find("ids", ids)
    repeated = Recommendations(
        Ids(ids.copy()),
        result.catalogue,
        result.top.select(rows),
        result.cold[rows],
        result._items,
        result._column_names,
    )
    repeated._distinct = result
    return repeated


def iter_column_batches(result: Recommendations, titles: bool) -> Iterator[dict[str, Any]]:
    """Yield the columns of `result.to_frame` in at least one batch, each of a bounded number of rows."""
    batch_size = 1 + ROWS_PER_BATCH // result.top.indices.shape[1]
    for start in range(0, max(len(result), 1), batch_size):
        yield _build_columns(result, slice(start, start + batch_size), titles)


def _build_columns(result: Recommendations, list_slice: slice, titles: bool) -> dict[str, Any]:
    """Return the columns of `to_frame` for the lists in `list_slice`. All but the scores are dictionary-encoded."""
    result = result._distinct or result
    top, list_indices = result.top.select(list_slice), np.arange(*list_slice.indices(len(result)))
    is_listed = top.indices >= 0
    rows = np.repeat(np.arange(len(list_indices), dtype=np.int32), top.counts)
    items, item_codes = find_distinct_indices(top.indices[is_listed], len(result.catalogue))
    item_ids, ranks = result.catalogue.take(items), np.arange(is_listed.shape[1])
    columns = {
        result._column_names[0]: DictionaryColumn(result.users.take(list_indices), rows),
        "rank": DictionaryColumn(ranks + 1, np.broadcast_to(ranks, is_listed.shape)[is_listed]),
        result._column_names[1]: DictionaryColumn(item_ids, item_codes),
    }
    if titles and result._items is not None and result._items.titles is not None:
        columns["title"] = DictionaryColumn(np.array(result._items.titles_of(item_ids), dtype=object), item_codes)
    source_codes = result.cold[list_slice].view(np.uint8)[rows]
    sources = DictionaryColumn(np.array(["model", "fallback"], dtype=object), source_codes)
    return columns | {"score": top.scores[is_listed], "source": sources}


def find_distinct_indices(indices: Array, size: int) -> tuple[Array, Array]:
    """Return the distinct `indices`, which are below `size`, in ascending order; and the inverse mapping."""
    is_present = np.zeros(size, np.bool_)
    is_present[indices] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present, dtype=np.int32) - 1)[indices]
