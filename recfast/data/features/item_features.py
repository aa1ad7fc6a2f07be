"""Item features: one feature vector per item id."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from recfast.data.columns import ColumnRequest
from recfast.data.conversion.items import ItemColumns, convert_items
from recfast.data.conversion.options import ConversionOptions
from recfast.data.features.encoders import (
    Encoder,
    LabelEncoder,
    NumberEncoder,
    TextEncoder,
    concatenate_blocks,
    merge_encoders,
    remap_features,
)
from recfast.data.features.groups import Groups
from recfast.data.frames import Frame
from recfast.data.ids import Ids, IdsLike, is_missing
from recfast.errors import InputError, InputTypeError, LimitError
from recfast.kernels.linalg.conversion import as_matrix
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix, stack_rows, to_dense
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.runtime.validation import FLOAT32, FLOAT64, check_choice, check_integer

LARGE_CATALOGUE_SIZE = 1000
MAX_FEATURES = 2**26  # hybrids, diversity and explanations allocate a dense array of this size


@dataclass(frozen=True, eq=False, repr=False)
class ItemFeatures:
    """An immutable items x features matrix with the item ids. Build one with `from_matrix` or `from_frame`."""

    ids: Ids
    _matrix: Matrix
    """The vectors in the kernels' format; `matrix` converts them to NumPy or SciPy."""
    _encoders: tuple[Encoder, ...] = ()
    id_column: str | None = None
    titles: Sequence[str] | None = None
    """A display name for each item, if a title column was given."""
    title_column: str | None = None
    groups: dict[str, Groups] = field(default_factory=dict)
    """The groups that `max_per` can limit, by name: each groups, categories and tags column."""
    n_dropped: int = 0
    """The number of source rows that were dropped for a blank id."""

    def __post_init__(self) -> None:
        columns = [self._matrix, *(groups.members for groups in self.groups.values()), self.titles]
        if (
            any(column is not None and len(column) != len(self.ids) for column in columns)
            or len(self._matrix.shape) != 2
        ):
            raise InputError("the features, groups and titles must each have one row per id")
        if self.n_features > MAX_FEATURES:
            raise LimitError(f"there are {self.n_features:,} features, and the limit is {MAX_FEATURES:,}")

    @classmethod
    def from_matrix(cls, matrix: Any, ids: IdsLike | None = None, titles: Sequence[str] | None = None) -> ItemFeatures:
        """Build features from a dense or sparse `matrix`, such as binary flags, TF-IDF or embeddings.

        `ids` has one id per row, and defaults to the row indices. `titles` has one display name per row.
        """
        rows = as_matrix("features", matrix, FLOAT32 if getattr(matrix, "dtype", None) == FLOAT32 else FLOAT64)
        compute_row_norms("features", rows)
        item_ids = Ids(np.arange(len(rows), dtype=np.int64)) if ids is None else Ids.distinct("ids", ids)
        if len(item_ids) != len(rows):
            raise InputError(f"there are {len(item_ids):,} ids for {len(rows):,} rows of features")
        if titles is not None and len(titles) != len(rows):
            raise InputError(f"there are {len(titles):,} titles for {len(rows):,} rows of features")
        return cls(item_ids, rows.copy(), titles=None if titles is None else [str(title) for title in titles])

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        id: str | None = None,
        text: str | Sequence[str] = (),
        tags: str | Sequence[str] = (),
        categories: str | Sequence[str] = (),
        numbers: str | Sequence[str] = (),
        *,
        title: str | None = None,
        groups: str | Sequence[str] = (),
        tag_separator: str | None = None,
        max_terms: int | None = None,
        min_items_per_term: int | None = None,
        longest_phrase: int = 2,
        stop_words: str | Sequence[str] | None = "english",
    ) -> ItemFeatures:
        """Build features with one item per row of a pandas, polars or Arrow frame, or of a dict of columns.

        Args:
            frame: The table.
            id: The id column; by default one with a recognized name.
            text: Columns that each become an L2-normalized TF-IDF vector.
            tags: Columns of lists, or of separated strings, that give a 0/1 feature per tag.
            categories: Columns with one label per cell, that give a 0/1 feature per label.
            numbers: Columns that are each scaled to 0..1.
            title: A column to show beside ids. It is not a feature unless it is also in `text`.
            groups: Columns with one label per cell, such as a product family, that are not features.
                `max_per` can limit these, the categories and the tags.
            tag_separator: The separator between the tags of a cell; by default any of `|`, `,` and `;`.
            max_terms: The maximum number of terms per text column; the most frequent are kept.
            min_items_per_term: The minimum document frequency of a term; by default 2 from 1,000 items up, else 1.
            longest_phrase: The maximum n-gram length, in words.
            stop_words: "english", a list of words to ignore, or None.
        """
        names = [name for argument in (text, tags, categories, title, groups) for name in as_column_list(argument)]
        id_column, table, n_dropped = _read_frame(frame, id, names, as_column_list(numbers))
        ids = table[id_column]
        if min_items_per_term is None:
            min_items_per_term = 2 if len(ids) >= LARGE_CATALOGUE_SIZE else 1
        check_integer("min_items_per_term", min_items_per_term, 1)
        check_integer("longest_phrase", longest_phrase, 1, 10)
        if max_terms is not None:
            check_integer("max_terms", max_terms, 1)
        stop_list: str | list[str] | None = None
        if isinstance(stop_words, str):
            stop_list = check_choice("stop_words", stop_words, ("english",))
        elif stop_words is not None:
            stop_list = [word.lower() for word in stop_words]
        separator = re.escape(tag_separator) if tag_separator else "[|,;]"

        fitted: list[tuple[Encoder, CSRMatrix]] = []
        for name in as_column_list(text):
            unfitted = TextEncoder(name, longest_phrase, stop_list, [], [])
            fitted.append(unfitted.fit_encode(table[name], min_items_per_term, max_terms))
        fitted += [LabelEncoder(name, separator, []).fit_encode(table[name]) for name in as_column_list(tags)]
        fitted += [LabelEncoder(name, None, []).fit_encode(table[name]) for name in as_column_list(categories)]
        fitted += [NumberEncoder(name).fit_encode(table[name]) for name in as_column_list(numbers)]
        groups_by_column = {
            encoder.column: Groups(encoder, rows) for encoder, rows in fitted if isinstance(encoder, LabelEncoder)
        }
        groups_by_column |= {name: Groups.from_cells(name, table[name]) for name in as_column_list(groups)}
        if not fitted and not groups_by_column and title is None:
            raise InputError(f"pass at least one text, tags, categories or numbers column from {Frame(frame).names}")
        rows = concatenate_blocks([block for _, block in fitted], len(ids))
        encoders = tuple(encoder for encoder, _ in fitted)
        return cls(ids, rows, encoders, id_column, _extract_titles(table, title), title, groups_by_column, n_dropped)

    def with_groups(self, **labels: Mapping[Any, Any] | Callable[[Any], Any]) -> ItemFeatures:
        """Return these features with added groups for `max_per`.

        Each keyword in `labels` names a group column, and is a mapping or a function from item id to label. An item
        whose label is missing or None is in no group.
        """
        groups = dict(self.groups)
        for name, source in labels.items():
            get_label = getattr(source, "get", source)
            if not callable(get_label):
                raise InputTypeError(f"{name} must be a mapping or a function from id to label, not {source!r:.60}")
            cells = [None if is_missing(label) else label for label in map(get_label, self.ids)]
            if len(cells) and all(cell is None for cell in cells):
                raise InputError(f"{name} has a label for none of the items, such as {self.ids[0]!r}")
            groups[name] = Groups.from_cells(name, cells)
        return replace(self, groups=groups)

    @property
    def matrix(self) -> Any:
        """A copy of the vectors: a NumPy array, or a SciPy `csr_array`."""
        rows = self._matrix.copy()
        return rows.to_scipy() if isinstance(rows, CSRMatrix) else rows

    @property
    def n_features(self) -> int:
        """The dimension of each vector."""
        return int(self._matrix.shape[1])

    @property
    def names(self) -> list[str] | None:
        """The name of each feature, such as "genres=comedy"; None if the features were not built from a table."""
        return [name for encoder in self._encoders for name in encoder.get_feature_names()] if self._encoders else None

    def __len__(self) -> int:
        return len(self.ids)

    def titles_of(self, items: IdsLike) -> list[str]:
        """Return the title of each of `items`, or "" if it has none."""
        return [self.titles[row] if self.titles and row >= 0 else "" for row in self.ids.find("items", items).tolist()]

    def encode(self, frame: Any) -> ItemFeatures:
        """Encode the items in `frame` with the existing vocabulary. Unknown words and tags are ignored."""
        return self._encode_frame(frame, fits_labels=False)

    def extended(self, new: ItemFeatures | Any) -> ItemFeatures:
        """Return these items followed by those of `new`, as in `with_rows`. An existing id raises `InputError`."""
        new = new if isinstance(new, ItemFeatures) else self._encode_frame(new, fits_labels=True)
        known = np.flatnonzero(self.ids.find("the new items", new.ids) >= 0)
        if len(known):
            raise InputError(f"item {new.ids[known[0]]!r} already has features: change them with update_items")
        return self.with_rows(new)

    def with_rows(self, new: ItemFeatures | Any) -> ItemFeatures:
        """Return these features with the items of `new` replaced if they exist, and appended otherwise.

        `new` is a frame with the columns that these were built from, or `ItemFeatures` in the same feature space. A new
        tag or category gets a feature, and new words are ignored.
        """
        new = new if isinstance(new, ItemFeatures) else self._encode_frame(new, fits_labels=True)
        encoders = merge_encoders(self._encoders, new._encoders) if new._encoders else self._encoders
        if encoders is None or (not new._encoders and new.n_features != self.n_features):
            raise InputError(
                f"the new items' {new.n_features:,} features are incompatible with the existing {self.n_features:,}: "
                "pass the items as a frame, or a matrix with the same columns"
            )
        if missing := self.groups.keys() - new.groups.keys():
            raise InputError(f"the new items have no {min(missing)!r} group for max_per: add it with with_groups")
        ids = self.ids.union("the new items", new.ids)
        order = np.arange(len(ids), dtype=np.int32)  # each item's row in the old rows followed by the new ones
        order[ids.find("the new items", new.ids)] = len(self) + np.arange(len(new))
        if isinstance(self._matrix, CSRMatrix):
            new_rows = new._matrix if isinstance(new._matrix, CSRMatrix) else CSRMatrix.from_dense(new._matrix)
            stacked: Any = stack_rows(
                remap_features(self._matrix, self._encoders, encoders),
                remap_features(new_rows, new._encoders or encoders, encoders),
            )
        else:
            stacked = np.vstack([self._matrix, to_dense(new._matrix)])
        groups = {name: old.concatenate(new.groups[name]) for name, old in self.groups.items()}
        groups = {name: replace(group, members=group.members[order]) for name, group in groups.items()}
        titles = None
        if self.titles is not None:
            titles = [*self.titles, *(new.titles or self.titles_of(new.ids))]
            titles = [titles[row] for row in order.tolist()]
        rows = as_matrix("features", stacked[order], self._matrix.dtype)
        return replace(self, ids=ids, _matrix=rows, _encoders=encoders, titles=titles, groups=groups)

    def _encode_frame(self, frame: Any, fits_labels: bool) -> ItemFeatures:
        """Encode `frame`. With `fits_labels`, the result has a feature for exactly the frame's tags and categories."""
        if self.id_column is None:
            raise InputTypeError(
                "these features were built from a matrix: pass new items with ItemFeatures.from_matrix"
            )
        title = self.title_column if self.title_column in Frame(frame).names else None
        numbers = [encoder.column for encoder in self._encoders if isinstance(encoder, NumberEncoder)]
        names = [*(encoder.column for encoder in self._encoders), *self.groups, *as_column_list(title)]
        id_column, table, n_dropped = _read_frame(frame, self.id_column, names, numbers)
        encoders = tuple(
            encoder.fit_encode(table[encoder.column])[0]
            if fits_labels and isinstance(encoder, LabelEncoder)
            else encoder
            for encoder in self._encoders
        )
        ids = table[id_column]
        rows = concatenate_blocks([encoder.encode(table[encoder.column]) for encoder in encoders], len(ids))
        groups = {
            name: Groups.from_cells(name, table[name], old.encoder.separator) for name, old in self.groups.items()
        }
        titles = _extract_titles(table, title)
        return replace(
            self, ids=ids, _matrix=rows, _encoders=encoders, titles=titles, groups=groups, n_dropped=n_dropped
        )

    def __repr__(self) -> str:
        dropped = f", {self.n_dropped:,} rows dropped for a blank id" if self.n_dropped else ""
        return f"ItemFeatures({len(self):,} items, {self.n_features:,} features{dropped})"


def get_feature_matrix(features: ItemFeatures) -> Matrix:
    """Return the vectors of `features` in the kernels' form, without a copy."""
    return features._matrix


def get_encoders(features: ItemFeatures) -> tuple[Encoder, ...]:
    """Return the encoder of each feature column of `features`; none if it was built from a matrix."""
    return features._encoders


def as_column_list(names: str | Sequence[str] | None) -> list[str]:
    """Convert `names`, which is one name, a sequence or None, to a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str | int) else list(names)


def _read_frame(frame: Any, id: str | None, names: list[str], numbers: list[str]) -> ItemColumns:
    extra_columns = list(dict.fromkeys([*names, *numbers]))
    return convert_items(
        Frame(frame).read_table(ColumnRequest({"id": id}, extra_columns)),
        extra_columns,
        numbers,
        ConversionOptions(),
        "error",
    )


def _extract_titles(table: dict[str, Any], name: str | None) -> list[str] | None:
    return None if name is None else ["" if cell is None else str(cell) for cell in table[name]]
