"""Parsing `allow` and `block`: from lists, mappings, Series and events of ids to filters of indices."""

import itertools
import sys
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from recfast.data.columns import has_role
from recfast.data.ids import Ids, IdsLike, as_ids
from recfast.data.interactions import Interactions
from recfast.errors import InputError, InputTypeError
from recfast.kernels.indexing import take, transpose_csr
from recfast.kernels.linalg.conversion import is_sparse
from recfast.kernels.linalg.matrices import CSRMatrix, compute_offsets
from recfast.kernels.search.filters import NO_FILTERS, Filters, ItemSelection
from recfast.runtime.validation import Array

type ItemList = IdsLike | Mapping[Any, IdsLike] | Interactions | None
"""Items for all users; or per user, as a mapping (whose key None is for all users), a Series by user or events."""


def build_filters(catalogue: Ids, query_ids: Ids, allow: ItemList, block: ItemList) -> Filters:
    """Return the filters for `allow` and `block`. Unknown items, and users not in `query_ids`, are ignored."""
    if allow is None and block is None:
        return NO_FILTERS
    allowed, allowed_per_user = _parse_item_list("allow", allow, catalogue, query_ids)
    blocked, blocked_per_user = _parse_item_list("block", block, catalogue, query_ids)
    if allowed_per_user is not None and allowed_per_user.sets is not None and allowed is None:
        # Without a shared allow list, a user who has no list gets an appended empty set.
        set_indices, sets = allowed_per_user.set_indices, allowed_per_user.sets
        set_indices = np.where(set_indices < 0, np.int32(len(sets)), set_indices)
        allowed_per_user = ItemSelection(set_indices, sets.with_shape(len(sets) + 1, sets.n_columns))
    filters = Filters(allowed, () if blocked_per_user is None else (blocked_per_user,), allowed_per_user)
    return filters if blocked is None else filters.with_mask(~blocked)


def is_per_user(item_list: object) -> bool:
    """Return whether an `allow` or `block` value is per user. `build_filters` rejects an ambiguous Series."""
    return isinstance(item_list, (Mapping, Interactions)) or (
        _is_series(item_list) and _classify_series(item_list) == "per_user"
    )


def _parse_item_list(
    name: str, item_list: ItemList, catalogue: Ids, query_ids: Ids
) -> tuple[Array | None, ItemSelection | None]:
    """Return the mask of the shared items, and each query's set, whose items are unordered and may repeat."""
    if item_list is None:
        return None, None
    if isinstance(item_list, Interactions):
        item_indices = take(catalogue.find(name, item_list.catalogue), item_list.item_index)
        indptr = np.array([0, len(item_list)])
        offsets, _, items = transpose_csr(indptr, item_list.user_index, item_indices, item_list.n_users, None)
        rows = item_list.users.find(f"the requested users, as {name} names them,", query_ids)
        return None, ItemSelection.from_rows(_drop_unknown_items(offsets, items, catalogue), rows)
    if _is_series(item_list):
        item_list = _convert_series(name, item_list, query_ids)
    _reject_table(name, item_list)
    if not isinstance(item_list, Mapping):
        return _build_mask(name, item_list, catalogue), None

    shared_mask = None
    if None in item_list:
        _reject_table(f"{name}[None]", item_list[None])
        shared_mask = _build_mask(name, item_list[None], catalogue)
    if len(item_list) > 4 * len(query_ids):  # a mapping of all users, in a request for a few
        query_ids.find(f"{name}'s keys", list(itertools.islice((user for user in item_list if user is not None), 1)))
        item_list = {user: item_list[user] for user in query_ids if user in item_list}
    elif shared_mask is not None:
        item_list = {user: items for user, items in item_list.items() if user is not None}
    rows = np.full(len(query_ids) + 1, -1, np.int32)
    keys = Ids(as_ids(f"{name}'s keys", list(item_list)))  # as `Ids`, a padded key cannot replace an exact one
    rows[query_ids.find(f"{name}'s keys", keys)] = np.arange(len(item_list))
    offsets, items = _find_item_indices(name, list(item_list.values()), catalogue)
    return shared_mask, ItemSelection.from_rows(_drop_unknown_items(offsets, items, catalogue), rows[:-1])


def _is_series(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series)


def _is_collection(value: object) -> bool:
    return not isinstance(value, str | bytes) and np.iterable(value)


def _has_lists(series: Any) -> bool:
    return series.dtype.kind == "O" and any(map(_is_collection, np.asarray(series.array[:1])))


def _classify_series(series: Any) -> Literal["shared", "per_user", "ambiguous"]:
    """Infer from its type and names whether the index of the pandas `series` holds row labels or user ids."""
    index = series.index
    if not len(index) or index.dtype.kind in "mM":  # times are never user ids
        return "shared"
    if index.nlevels > 1:
        return "ambiguous"
    has_lists = _has_lists(series)
    if index.name is not None:
        if has_lists:
            return "per_user"
        if index.name == series.name:  # as after set_index(name, drop=False)
            return "shared"
        return "per_user" if has_role([index.name], "user") else "ambiguous"
    is_column = series.name is not None
    if index.dtype.kind not in "iuf":
        return "per_user" if has_lists or not is_column else "ambiguous"
    has_row_labels = is_column or (getattr(index, "start", None) == 0 and index.step == 1)  # the default RangeIndex
    if has_lists:
        return "ambiguous" if has_row_labels else "per_user"
    return "shared" if has_row_labels else "ambiguous"


def _may_be_user_mapping(query_ids: Ids, series: Any) -> bool:
    """Return whether `series` is unnamed and indexed by exactly `query_ids`: keys 0, 1, ... become a RangeIndex."""
    return series.name is None and len(series) == len(query_ids) > 1 and set(series.index.tolist()) == set(query_ids)


def _convert_series(name: str, series: Any, query_ids: Ids) -> Any:
    """Return `series` if it is one list for all users, or else a mapping from its index to lists."""
    if series.dtype.kind == "b":
        raise InputTypeError(
            f"{name} is a boolean Series: pass the selected item ids, as in {name}=series.index[series] "
            f"or {name}=frame['item'][series]"
        )
    index_type = _classify_series(series)
    if index_type == "shared" and not _may_be_user_mapping(query_ids, series):
        return series
    if index_type != "per_user":
        values = "series.explode().dropna()" if _has_lists(series) else "series"
        raise InputTypeError(
            f"{name} is a Series whose index may hold user ids or row labels: pass {name}={values}.tolist() for one "
            f"list for all users, or {name}={values}.groupby(level=0).agg(list).to_dict() for a list per user"
        )
    lists: dict[Any, list[Any]] = {}
    for user, items in zip(series.index.tolist(), series.tolist(), strict=True):  # a user may have several rows
        lists.setdefault(user, []).extend(_convert_to_list(name, items))
    return lists


def _reject_table(name: str, value: object) -> None:
    """Raise `InputTypeError` if `value` is a frame or a sparse matrix, whose iteration yields no item ids."""
    if type(value) in (list, dict):
        return
    if hasattr(value, "columns") and not _is_series(value):
        raise InputTypeError(f"{name} is a frame: pass its item column, or Interactions.from_frame(it) for each user")
    if is_sparse(value):
        raise InputTypeError(
            f"{name} is a sparse matrix: pass a list of item ids, or Interactions.from_sparse(it) for each user"
        )


def _build_mask(name: str, items: Any, catalogue: Ids) -> Array:
    try:
        return catalogue.mask(name, items)
    except InputError, InputTypeError:
        if _is_collection(items) and any(map(_is_collection, items)):
            raise InputTypeError(
                f"{name} holds lists or pairs, not item ids: pass a flat list for all users; for each user, pass "
                "a mapping from users to lists, or Interactions.from_arrays(users, items)"
            ) from None
        raise


def _convert_to_list(name: str, items: Any) -> list[Any]:
    if not _is_collection(items):
        return [items]
    _reject_table(f"a value of {name}", items)
    return list(items)


def _find_item_indices(name: str, lists: list[Any], catalogue: Ids) -> tuple[Array, Array]:
    types = set(map(type, lists))
    if types == {np.ndarray} and len({(items.dtype, items.ndim) for items in lists}) == 1 and lists[0].ndim == 1:
        return compute_offsets(np.fromiter(map(len, lists), np.int64)), catalogue.find(name, np.concatenate(lists))
    if not types <= {list, tuple, set, frozenset}:
        if types & {bool, np.bool_}:
            raise InputTypeError(f"{name} maps to booleans: pass a list of items, or a mapping from users to lists")
        lists = [_convert_to_list(name, items) for items in lists]
    offsets = compute_offsets(np.fromiter(map(len, lists), np.int64))
    return offsets, catalogue.find_in_lists(name, lists, int(offsets[-1]))


def _drop_unknown_items(offsets: Array, items: Array, catalogue: Ids) -> CSRMatrix:
    return CSRMatrix(offsets, items, items, len(catalogue)).filter_entries(items >= 0)
