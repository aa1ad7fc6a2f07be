"""The return type of the data set loaders."""

from dataclasses import dataclass
from typing import Any

from recfast.data import Interactions, ItemFeatures


@dataclass(frozen=True, eq=False)
class Dataset:
    """Interactions over the full catalogue, the item features, and the item table that they were built from."""

    interactions: Interactions
    features: ItemFeatures
    items: dict[str, list[Any]]
