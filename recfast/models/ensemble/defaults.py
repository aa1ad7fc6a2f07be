"""The default hybrid, which depends only on the type of the data."""

from typing import Any

from recfast.data.features.item_features import ItemFeatures
from recfast.models.base import Model
from recfast.models.baselines.buy_again import BuyAgain
from recfast.models.baselines.popularity import Popularity
from recfast.models.content.content_based import ContentBased
from recfast.models.ensemble.hybrid import Hybrid
from recfast.models.linear.graph_filter import GraphFilter


def build_default_hybrid(items: ItemFeatures | None, allow_repeats: bool = False) -> Hybrid:
    """Return a hybrid of `GraphFilter`, `Popularity` and the optional members below.

    It has `ContentBased` if `items` has features, and `BuyAgain` if `allow_repeats`. `Popularity` also scores the items
    without events, which would otherwise dominate the lists on sparse data.
    """
    members: dict[Model[Any], float] = {GraphFilter(): 1.0}
    if items is not None and items.n_features:
        members[ContentBased(items)] = 0.2
    if allow_repeats:
        members[BuyAgain()] = 1.0
    members[Popularity()] = 0.3 if allow_repeats else 0.1
    return Hybrid(list(members), list(members.values()))
