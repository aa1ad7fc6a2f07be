"""Building the catalogue from events and item tables, and checking that their ids match."""

import functools

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.errors import Argument, InputError, InputTypeError
from recfast.runtime.validation import Array

# A variant is an item id that differs from a known one only in form. Real catalogues have a few, as distinct items.
MAX_VARIANT_FRACTION = 0.1  # of the training events' items
MAX_UPDATE_VARIANTS = 10  # an update is rejected only for more than this, and more than its known items


def check_features(name: str, features: object) -> ItemFeatures:
    """Return `features`, or raise `InputTypeError` for the parameter `name` unless they are `ItemFeatures`."""
    if not isinstance(features, ItemFeatures):
        raise InputTypeError(
            f"{name} must be ItemFeatures, not {type(features).__name__}: "
            "build them with ItemFeatures.from_matrix or from_frame"
        )
    return features


def build_catalogue(tables: list[ItemFeatures], train_items: Ids, has_events: bool = True) -> Ids:
    """Return the ids of `tables` in order, followed by the remaining `train_items`."""
    for table in tables if has_events else ():
        is_matched = table.ids.find("train", train_items, exact=True) >= 0
        n_matched = int(np.count_nonzero(is_matched))
        max_variants = min(n_matched, MAX_VARIANT_FRACTION * len(train_items))
        _check_id_forms(train_items, is_matched, table.ids, "the item table", max_variants)
        if not n_matched:
            raise InputError(
                f"no item of the training data, such as {train_items[0]!r}, is among the features' ids, {table.ids}"
            )
    first, *others = [table.ids for table in tables] + [train_items]
    return functools.reduce(lambda catalogue, ids: catalogue.union("the features", ids, exact=True), others, first)


def check_update_ids(items: Ids, catalogue: Ids) -> None:
    """Raise `InputError` if the `items` of an update are mostly variants of the ids in `catalogue`."""
    if catalogue.are_strings and len(items) > MAX_UPDATE_VARIANTS:
        is_known = catalogue.find("the new events' items", items) >= 0
        max_variants = max(int(np.count_nonzero(is_known)), MAX_UPDATE_VARIANTS)
        _check_id_forms(items, is_known, catalogue, "the model's catalogue", max_variants)


def _check_id_forms(items: Ids, is_matched: Array, known: Ids, source: str, max_variants: float) -> None:
    """Raise `InputError` if over `max_variants` of the unmatched `items` differ only in form from a `known` id."""
    unmatched = np.flatnonzero(~is_matched)
    if len(unmatched) <= max_variants or not (items.are_strings and known.are_strings):
        return
    forms = {_normalize_id(item): item for item in known[:]}
    variants = [(item, forms[form]) for item in items[unmatched] if (form := _normalize_id(item)) in forms]
    if len(variants) > max_variants:
        item, known_item = variants[0]
        raise InputError(
            f"{len(items) - len(unmatched):,} of the events' {len(items):,} item ids match {source}, and "
            f"{len(variants):,} differ from its ids only in leading zeros, letter case, padding or a trailing '.0', "
            f"such as {item!r} in the events and {known_item!r} in {source}",
            value=item,
            hint=t"use the same id format in both; {Argument('item_type', str)} reads them as text",
        )


def _normalize_id(item: str) -> str:
    return item.strip().casefold().removesuffix(".0").lstrip("0")
