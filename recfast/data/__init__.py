"""Interactions and item features, keyed by external ids."""

from recfast.data.features.groups import Groups
from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.data.interactions import Interactions
from recfast.data.readers import guess_item_columns, read_ids, read_interactions, read_item_features

__all__ = [
    "Groups",
    "Ids",
    "Interactions",
    "ItemFeatures",
    "guess_item_columns",
    "read_ids",
    "read_interactions",
    "read_item_features",
]
